/* The pools, for the rest of the task layer. */
#pragma once

#include "task/kind.h"
#include "task/pool.h"

/* Creates, resizes and retires pools to match the settings in force. */
void pools_configure(void);
/* Whether notes read from then on may lack a pause or resume that this node has made. */
bool pools_paused_since(int64_t steady_us);
/* Pauses those that the notes say are paused, and resumes the others. */
void pools_follow_notes(GHashTable *notes);
/* Call it when the answer of pool_is_held may have changed. */
void pools_update_holds(void);
/* False if a thread is still busy. */
bool pools_close(void);

/* Whether it starts nothing because outcomes cannot be stored. */
bool pool_is_held(const struct pool *pool);
/* Call it before giving the executor a job: all that a turn of the loop gives then costs one wake-up. */
void pool_notice_arrival(struct pool *pool);

static inline struct pool *task_pool(const struct task *task)
{
    return pool_find(task->lane->executor);
}
