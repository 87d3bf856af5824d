/* What an id names: a task or a batch, as the daemon's JSON. */
#pragma once

#include "cli/client.h"
#include "cli/output.h"

/* The options that pick tasks, for a command's table. */
// clang-format off
#define FILTER_OPTIONS                                          \
    {"type", "TYPE", "Only tasks of this type"},                \
    {"state", "STATE,...", "Only tasks in these states"},       \
    {"executor", "EXECUTOR", "Only tasks of this executor"},    \
    {"batch", "BATCH", "Only tasks of this batch"},             \
    {"key", "KEY", "Only tasks with this key"},                 \
    {"group", "GROUP", "Only tasks of this group"},             \
    {"parent", "ID", "Only this task's children and follow-ups"}, \
    {"schedule", "NAME", "Only the runs of this schedule"},     \
    {"context", "NAME=VALUE", "Only tasks with this context; may be repeated"}, \
    {"since", "DURATION|INSTANT", "Submitted then or later: 2h (ago), 09:00"}, \
    {"until", "DURATION|INSTANT", "Submitted then or earlier"}, \
    {"error", "TEXT", "Only tasks whose error contains this"},  \
    {"cause", "CAUSE", "Only the tasks of this row of `taskd failures`"}
// clang-format on
bool filter_is_given(const struct invocation *invocation);
bool filter_add_to_query(GString *path, const struct invocation *invocation, GError **error);

cJSON *subject_read(client *daemon, const char *id, GError **error);
/* Replaces *subject with a later state: as soon as it is final, or after `wait_ms`. Outlasts a restart. */
bool subject_refresh(client *daemon, cJSON **subject, int64_t wait_ms, int64_t deadline_us, GError **error);

#define NO_DEADLINE INT64_MAX
/*
 * Brings *subject up to date until it is final or the steady clock reaches the deadline, and meanwhile shows
 * progress if standard error is a terminal. False if the daemon could not be asked.
 */
bool subject_await(client *daemon, cJSON **subject, int64_t deadline_us, GError **error);

bool subject_is_batch(const cJSON *subject);
bool subject_is_final(const cJSON *subject);
bool subject_succeeded(const cJSON *subject);
/* A task's error, or else why it is not running. */
const char *subject_note(const cJSON *task);
/* Such as "FAILED: no such file" or "8 SUCCEEDED, 2 FAILED". */
void subject_put_state(page *out, const cJSON *subject);
/* The id and the above, and any further lines of the error. */
void subject_print_line(FILE *stream, const cJSON *subject);
/* In log.c. The logs of all of a task's attempts, with control characters escaped. */
void print_log_to_stderr(client *daemon, const cJSON *task);
/* Appends each count of `states` that is not 0. False if there was none. */
bool put_state_counts(page *out, const cJSON *states);
