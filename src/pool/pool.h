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
    bool paused;     /* by an operator */
    bool retired;    /* gone from the configuration, and draining */
    bool superseded; /* retired, and its name has been given to a new pool */

    uint64_t arrivals;          /* tasks offered to it, refused ones too */
    uint64_t returns;           /* those of them that had been in a pool before a restart or a reload */
    uint64_t succeeded, failed; /* attempts */
    uint64_t rejected_by_store; /* uses of its policy on a shared queue, beyond the executor's own count */
    int64_t key_stored_by_us;   /* when its latest task with a key will have reached a shared store */
    struct histogram wait_time;
    struct histogram run_time;
    uint64_t sampled_run_us; /* over the attempts whose CPU time was measured */
    uint64_t sampled_cpu_us;
    struct tuning *tuning; /* tuning.c's, NULL at first; freed with g_free */

    /* The task layer's. */
    struct read_ahead *read_ahead;
    bool expired; /* taskd is stopping, and its period is over */

    struct message uncork;
    struct message terminated;
};

/* How the pools reach what runs on them. */
struct pool_hooks {
    struct executor_hooks executor; /* their context is the pool */
    int64_t (*ready_since_us)(struct job *);
    void (*created)(struct pool *);
    void (*freed)(struct pool *);
    /* It was paused, resumed, resized, retired or superseded. */
    void (*changed)(struct pool *);
    /* May refuse a resize. May be NULL. */
    bool (*check)(const struct pool *, const struct executor_options *, GError **);
};

void pools_start(const struct pool_hooks *hooks);
/* Creates, resizes and retires pools to match. The settings must last until the next call. */
void pools_configure(const struct settings *settings);
const struct settings *pools_settings(void);
/* While they are held, durable pools start nothing. */
void pools_hold(bool held);
/* For pools without jobs. False if a thread is still busy. */
bool pools_close(void);

/* struct pool, the default one first. No name stands twice. */
const GPtrArray *pools_all(void);
struct pool *pool_find(const char *name);

/* In one step. The sizes stay until that key changes in the configuration. */
bool pool_resize(struct pool *pool, const struct pool_sizes *sizes, GError **error);
/* Back to the configuration's sizes. */
bool pool_reset_sizes(struct pool *pool, GError **error);
void pool_set_paused(struct pool *pool, bool paused);
bool pool_is_held(const struct pool *pool);
/* Whether its policy can refuse or drop a submission. */
bool pool_can_reject(const struct pool *pool);
/* Call it before giving the executor a job: all that a turn of the loop gives then costs one wake-up. */
void pool_notice_arrival(struct pool *pool);
/* How long the task that is next in line has waited, or 0. */
int64_t pool_head_wait_us(struct pool *pool);
