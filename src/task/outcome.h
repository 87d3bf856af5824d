/* How a task leaves a pool or the queue: what happened is stored, and only then shown and acted on. */
#pragma once

#include "task/retry.h"
#include "task/run.h"

#define CANCELLED_BY_REQUEST "cancelled by request"

/* Takes over a run that has ended. */
void outcome_of_run(struct run *run);
/* Takes over a record whose state an attempt elsewhere has settled. `slot` may be NULL. */
void outcome_store(struct task *task, struct record *record, struct run_slot *slot);

/* Ends a task that stands nowhere and does not run. */
void task_end(struct task *task, enum task_state state, const char *error);
/* The two halves of that, for a caller with a write of its own. `error` must outlive the write. */
void task_add_end(struct task *task, enum task_state state, const char *error, struct store_write *write);
void task_ended(struct task *task, const struct change *end);
/* Returns a claimed task that stands nowhere to the shared store. */
void task_give_back(struct task *task);
