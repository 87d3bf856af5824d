/*
 * A type's `concurrency` and `rate-limit`. A task takes its place when it enters a pool, not when it starts,
 * and counts against the rate from then on: a queue that drains at once could otherwise break either limit.
 */
#pragma once

#include "store/store.h"
#include "task/kind.h"

void limits_configure(struct kind *kind);
/* Recalls the starts that the last daemon stored. */
void limits_restore(GHashTable *notes);

bool limits_admit(const struct task *task);
void limits_hold(struct task *task);
void limits_take(struct task *task);
void limits_started(struct task *task, int64_t steady_us);
/* Harmless if it holds nothing. */
void limits_release(struct task *task);
/* For a parent that released its place: delivers `granted` once it has one again, ahead of held tasks. */
void limits_regain(struct task *task, struct message *granted);

void limits_stop_regaining(struct task *task, struct message *granted);

/* Adds a note of the start to `write`, so that a restart keeps to the rate. Returns what to free after. */
char *limits_note_start(struct kind *kind, int64_t wall_ms, struct store_write *write);
/* Counts and stores the start of an attempt that the last daemon did not see to its end. */
void limits_recover_start(struct kind *kind, int64_t wall_ms);
char *limits_describe(const struct kind *kind);
