/* Batches in memory. The store has a durable one's counts, so here it lasts only while it has tasks to run.
 */
#pragma once

#include "task/task.h"

void batch_join(struct task *task, const struct record *record);
/* Counts the task as final in that state, or as unfinished again. */
void batch_count_end(struct task *task, enum task_state state);
void batch_count_retry(struct task *task, enum task_state state);
/* For a task that is freed. */
void batch_leave(struct task *task);

struct batch {
    struct batch_record record; /* the total and the final states are kept only if it is not durable */
    bool durable;
    uint32_t unfinished;
    uint32_t members; /* tasks in the table */
    uint64_t last_id; /* the highest that any of them has had */
};

struct batch *batch_find(uint64_t id);
uint64_t batch_of(const struct task *task);
/* Adds the states of its unfinished tasks to a record that counts the final ones. */
void batch_add_live_states(struct batch_record *record);
