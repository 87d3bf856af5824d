/*
 * Steps and signals, a row for each. A step holds its children back from retention until its task succeeds or
 * is deleted. A suspended task is stored as WAITING, and as QUEUED once the signal that it awaits is there.
 */
#pragma once

#include "store/sqlite/task_index.h"
#include "store/store.h"

void step_rows_put(struct task_index *index, uint64_t task, const struct step *step);
/* For the tasks from `first` to `last`, inclusive. */
void step_rows_release_children(struct task_index *index, uint64_t first, uint64_t last);

bool signal_rows_refuse(struct task_index *index, uint64_t task, const struct step *signal);
void signal_rows_put(struct db *db, uint64_t task, const struct step *signal);
/* After a change has been applied: ends the wait of its task if the signal is there, and says so. */
bool signal_rows_wake(struct db *db, const struct change *change);
