/* A task's way into a pool, and back out of it or of a gate before it has started. */
#pragma once

#include "pool/pool.h"
#include "task/core/queue.h"
#include "task/core/task_type.h"

/* NULL if its executor has gone. */
static inline struct pool *task_pool(const struct task *task)
{
    return pool_find(task->class->executor);
}

/* Its pool, after moving it to its type's if its own has left the configuration. */
struct pool *task_find_pool(struct task *task);
/* Whether a stop keeps it from starting there. */
bool task_is_shut_out(const struct task *task, const struct pool *pool);
bool task_has_running_parent(const struct task *task);
/* No policy judges it. */
void task_enter_pool(struct task *task);

/* Takes it from where it waits, to STAGE_MOVING. False if a pool thread has it, or it is on its way already.
 */
bool task_withdraw(struct task *task);
/* Advances a task in STAGE_MOVING from the end of this turn on, in order with others; for many at once. */
void task_advance_soon(struct task *task);
/* Ends the wait of a task in STAGE_SUSPENDED. Harmless for any other id. */
void task_wake(uint64_t id);
/* struct task: those that pool threads have now, in any pool. */
GPtrArray *dispatch_taken_tasks(void);
/* Withdraws the pool's tasks that have not started and for which `wanted` holds (NULL: all), and advances
 * them soon. */
void dispatch_reconsider(struct pool *pool, bool (*wanted)(struct job *));
