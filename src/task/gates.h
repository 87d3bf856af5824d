/* The one mechanism for a task that is not ready: parents, time, key, plugin, limits, and then its pool. */
#pragma once

#include "task/pools.h"
#include "task/task.h"

/* The first gate that is closed to it, or STAGE_POOL. It moves the task if its executor has gone. */
enum stage task_next_stage(struct task *task);
/* Takes a task that stands nowhere to the next closed gate, or into its pool. */
void task_advance(struct task *task);
/* Takes it from where it waits. False if a pool thread has it, or a write is under way. */
bool task_withdraw(struct task *task);
/* Withdraws the pool's tasks that have not started and for which `wanted` holds, and advances each again. */
void gates_reconsider(struct pool *pool, bool (*wanted)(struct job *));
/* Makes a task of a stored or memory-only record, which it takes over. */
void task_adopt(struct record *record, bool durable);
/* The same for a record without its heavy parts, which it only borrows. */
void task_adopt_stored(const struct record *record);
void task_set_delay(struct task *task, int64_t delay_ms);
/* A handler waits for it, so it goes ahead of the others wherever it stands. */
void task_expedite(struct task *task);

void gates_close(void);
