/* Batches in memory. A durable one, whose counts the store has, stays only while it has tasks to run. */
#pragma once

#include "task/core/task.h"

struct batch {
    struct batch_record record; /* the total and the final states are kept only if it is not durable */
    bool durable;
    uint64_t parent; /* the task whose map it is */
    uint32_t unfinished;
    uint32_t members;                      /* tasks in the table */
    uint64_t last_id;                      /* the highest that any of them has had */
    uint32_t live_states[STATE_SUCCEEDED]; /* as last counted */
    int64_t recount_us;                    /* until then that count will do */
};

void batch_join(struct task *task, const struct record *record);
task_observer batches_observe;

struct batch *batch_find(uint64_t id);
uint64_t batch_of(const struct task *task);
/* Adds the states of its unfinished tasks to a record that counts the final ones. */
void batch_add_live_states(struct batch_record *record);
