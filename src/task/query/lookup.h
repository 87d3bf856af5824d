/* Finding a task or batch, in memory or in the store, and waiting for its end. */
#pragma once

#include "task/core/request.h"
#include "task/core/task.h"

#define WAIT_FOREVER INT64_MAX

enum subject { SUBJECT_TASK = 1, SUBJECT_BATCH = 2, SUBJECT_EITHER = 3 };

void lookup(uint64_t id, enum subject subject, struct task_request *request);
/*
 * The same for what has just been accepted, which is never answered with an error. With `holds_caller` the
 * wait lasts at least as long as the task's present attempt.
 */
void lookup_accepted_task(const struct record *record, bool holds_caller, struct task_request *request);
void lookup_accepted_batch(const struct batch_record *batch, struct task_request *request);
/* The same for a repeated submission, which gets `pruned` if its record has gone. */
void lookup_repeated(uint64_t id, enum subject subject, struct task_request *request);
/*
 * For a pool thread, which sleeps meanwhile: a copy of the task's record, once it is final or after
 * `wait_ms`. NULL without an error if there is no such task.
 */
struct record *lookup_blocking(uint64_t id, int64_t wait_ms, GError **error);
/* It will not be answered. Harmless if it already was. */
void task_request_abandon(struct task_request *request);

task_observer waiters_observe;
/* Has its waiters look again. `record`, if not NULL, is final and has all its parts. */
void waiters_wake(uint64_t id, const struct record *record);
/* Answers everyone with things as they stand. */
void waiters_answer_all(void);

/* A task's record with its live state. It borrows from both, so it lasts until the loop changes either. */
struct task_view {
    struct record record;
    struct attempt attempts[ATTEMPTS_KEPT + 1];
    GBytes *live_log;
};

/* What users see. */
enum task_state task_state(struct task *task);
/* NULL if only the store has it. */
const struct record *task_view_record_of(struct task *task);
void task_view_open(struct task_view *view, struct task *task, const struct record *record,
                    enum record_parts parts);
void task_view_close(struct task_view *view);
