/* Records for pool threads, of tasks that keep none in memory: one read of the store serves the next few. */
#pragma once

#include "pool/pool.h"
#include "task/core/task.h"

struct read_ahead *read_ahead_new(void);
void read_ahead_free(struct read_ahead *ahead);

/* A pool thread, for a task that it has taken. The record has its payload and logs. */
struct record *read_ahead_get(struct pool *pool, const struct task *task, GError **error);
