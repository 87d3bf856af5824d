/*
 * A type's `concurrency` and `rate-limit`. A task takes its permit when it enters a pool, not when it starts,
 * and counts against the rate from then on: a queue that drains at once could otherwise break either limit.
 */
#pragma once

#include "task/core/dispatch.h"

void limits_configure(struct task_type *type);
/* Recalls the starts that the last daemon stored. */
void limits_restore(GHashTable *notes);
void limits_close(struct task_type *type);

bool limits_admit(const struct task *task);
void limits_hold(struct task *task);
void limits_unhold(struct task *task);
struct wait_reason limits_explain(struct task_type *type);
void limits_take(struct task *task);

/* The queue's operations on permits. Parents that regain one go ahead of held tasks. */
void limits_started(struct run *run);
void limits_release(struct task *task);
void limits_regain(struct task *task, struct message *granted);
void limits_cancel_regain(struct task *task, struct message *granted);

/* Adds a note of the start to `write`, so that a restart keeps to the rate. Returns what to free after. */
char *limits_note_start(struct task_type *type, int64_t wall_ms, struct store_write *write);
/* Counts and stores the start of an attempt that the last daemon did not see to its end. */
void limits_recover_start(struct task_type *type, int64_t wall_ms);
