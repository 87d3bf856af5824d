/* How an attempt ends: what happened is stored, and only then shown and acted on. */
#pragma once

#include "model/retry.h"
#include "task/attempt/run.h"

/* Each of these takes over the run. */

/* Judges one that has ended, and goes on to the next two. */
void outcome_of_run(struct run *run);
/* Stores its record as it stands, with any follow-up. */
void outcome_write(struct run *run);
/* Finishes the task, or gives it back to its queue. */
void outcome_settle(struct run *run);

/* outcome_write for a record, which it takes over, that no run here has settled. `slot` may be NULL. */
void outcome_store(struct task *task, struct record *record, struct run_slot *slot);
