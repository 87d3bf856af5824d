/* What each kind of change does to the database, inside the writer's transaction. */
#pragma once

#include "store/sqlite/rows.h"
#include "store/sqlite/task_index.h"

/* Changes nothing, so a write that conflicts needs no savepoint to undo. */
bool change_conflicts(struct task_index *index, const struct change *change);
/* Before change_apply: stores the next part of a batch's tasks, and returns whether that was the last. */
bool change_insert_members(struct row_writer *rows, const struct change *batch, struct store_write *write);
/* Deletes the stored parts of the abandoned batch `only`, or with 0 those of every incomplete batch. */
void change_delete_drafts(struct db *db, uint64_t only);
void change_apply(struct task_index *index, struct row_writer *rows, const struct change *change);

/* After change_apply: ends the wait of its task if the signal is there, and says so. */
bool change_wakes_task(struct db *db, const struct change *change);
