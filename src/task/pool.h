/* A named executor with its settings, overrides and measurements. Other layers only read its fields. */
#pragma once

#include "base/loop.h"
#include "config/settings.h"
#include "executor/executor.h"
#include "metrics/histogram.h"

/* -1 where a size is not given. */
struct pool_sizes {
    int core_size;
    int max_size;
    int queue_capacity;
};

struct pool {
    const char *name;
    struct executor *executor;
    struct executor_settings settings; /* in force: the configuration's, with the overrides applied */
    struct pool_sizes configured;
    struct pool_sizes overrides;
    bool paused;  /* by an operator */
    bool retired; /* gone from the configuration, and draining */

    uint64_t arrivals;          /* tasks offered to it, refused ones too */
    uint64_t rejected_by_store; /* uses of its policy on a shared queue, beyond the executor's own count */
    struct histogram wait_time;
    struct histogram run_time;
    uint64_t sampled_run_us; /* over the attempts whose CPU time was measured */
    uint64_t sampled_cpu_us;
    struct tuning *tuning; /* tuning.c's, NULL at first; freed with g_free */

    struct read_ahead *read_ahead;
    bool expired; /* taskd is stopping, and its period is over */
    struct timer period;
    struct message uncork;
    struct message terminated;
};

/* struct pool, the default one first. No name stands twice. */
const GPtrArray *pools_all(void);
struct pool *pool_find(const char *name);

/* In one step. The sizes stay until that key changes in the configuration. */
bool pool_resize(struct pool *pool, const struct pool_sizes *sizes, GError **error);
/* Takes effect at once. `stored` is called, perhaps before this returns, once a restart would remember it. */
void pool_pause(struct pool *pool, bool paused, void (*stored)(const GError *, void *context), void *context);
/* How long the task at the head of the queue has waited, or 0. */
int64_t pool_head_wait_us(struct pool *pool);
