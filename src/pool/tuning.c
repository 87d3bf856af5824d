/*
 * Takes the measurements that tuning_rules.c judges. Rates come from snapshots of a pool's counters, taken by
 * arrivals and by readers, never by a timer. The one timer is target-wait's, and it runs only while a pool
 * that has a target has tasks waiting.
 */
#include "pool/tuning.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "metrics/machine.h"

#define SNAPSHOT_EVERY_US 5000000
#define SNAPSHOTS 13
#define WINDOW_US ((int64_t)SNAPSHOTS * SNAPSHOT_EVERY_US)
#define MACHINE_FRESH_US 500000
/* The kernel counts idle time in steps of 10 ms, so a shorter look says little. */
#define TICK_US 100000

struct snapshot {
    int64_t taken_us;
    uint64_t arrivals;
    uint64_t rejected;
    uint64_t rejected_by_store;
    uint64_t runs;
    uint64_t run_us;
    uint64_t sampled_run_us;
    uint64_t sampled_cpu_us;
    struct machine_sample machine;
};

/* What was measured under other conditions says nothing about these. */
struct conditions {
    int core_size, max_size, queue_capacity, growth, policy, paused;
};

struct tuning {
    struct conditions conditions;
    struct snapshot first; /* under those */
    uint64_t noticed;      /* arrivals before the latest, which belongs after the snapshot that it causes */
    int64_t waiting;       /* at the last tick */
    unsigned newest;
    struct snapshot snapshots[SNAPSHOTS];
};

static void tick(struct timer *timer);

static struct timer ticker = {.fire = tick};
static bool stopped;
static struct machine_sample last_tick;

static uint64_t new_arrivals(const struct pool *pool)
{
    return pool->arrivals - pool->returns;
}

static struct conditions conditions_of(const struct pool *pool)
{
    const struct executor_options *options = &pool->settings.options;
    return (struct conditions){options->core_size,   options->max_size,    options->queue_capacity,
                               (int)options->growth, (int)options->policy, pool->paused};
}

static void take_snapshot_if_due(struct pool *pool, int64_t now_us)
{
    if (!pool->tuning)
        pool->tuning = g_new0(struct tuning, 1);
    struct tuning *tuning = pool->tuning;
    struct conditions conditions = conditions_of(pool);
    if (memcmp(&conditions, &tuning->conditions, sizeof conditions) != 0)
        *tuning = (struct tuning){conditions, .noticed = tuning->noticed, .waiting = tuning->waiting};
    int64_t last_us = tuning->snapshots[tuning->newest].taken_us;
    if (last_us && now_us - last_us < SNAPSHOT_EVERY_US)
        return;

    struct executor_stats stats;
    executor_read_stats(pool->executor, &stats);
    tuning->newest = (tuning->newest + 1) % SNAPSHOTS;
    tuning->snapshots[tuning->newest] = (struct snapshot){
        .taken_us = now_us,
        .arrivals = tuning->noticed,
        .rejected = stats.rejected,
        .rejected_by_store = pool->rejected_by_store,
        .runs = pool->run_time.count,
        .run_us = pool->run_time.total_us,
        .sampled_run_us = pool->sampled_run_us,
        .sampled_cpu_us = pool->sampled_cpu_us,
        .machine = machine_read(MACHINE_FRESH_US),
    };
    if (!last_us)
        tuning->first = tuning->snapshots[tuning->newest];
}

static const struct snapshot *oldest_in_window(const struct tuning *tuning, int64_t now_us)
{
    for (unsigned i = 1; i < SNAPSHOTS; i++) {
        const struct snapshot *snapshot = &tuning->snapshots[(tuning->newest + i) % SNAPSHOTS];
        if (snapshot->taken_us && now_us - snapshot->taken_us <= WINDOW_US)
            return snapshot;
    }
    return &tuning->snapshots[tuning->newest];
}

static double cpu_share_since(const struct pool *pool, const struct snapshot *start)
{
    /* Only some attempts are sampled, so a slow pool may have none in the window. */
    if (pool->sampled_run_us == start->sampled_run_us)
        start = &pool->tuning->first;
    if (pool->sampled_run_us == start->sampled_run_us)
        return NAN;
    double share = (double)(pool->sampled_cpu_us - start->sampled_cpu_us) /
                   (double)(pool->sampled_run_us - start->sampled_run_us);
    return MIN(share, 1);
}

static struct histogram_recent recent_runs(const struct pool *pool, int64_t now_us)
{
    struct histogram_recent recent = histogram_read_recent(&pool->run_time, now_us);
    const struct snapshot *first = &pool->tuning->first;
    uint64_t count = pool->run_time.count - first->runs;
    if (count >= recent.count)
        return recent;
    return (struct histogram_recent){
        count, .mean_us = (int64_t)((pool->run_time.total_us - first->run_us) / MAX(count, 1))};
}

struct pool_load tuning_measure(struct pool *pool)
{
    int64_t now_us = clock_steady_us();
    take_snapshot_if_due(pool, now_us);
    const struct snapshot *start = oldest_in_window(pool->tuning, now_us);
    struct histogram_recent runs = recent_runs(pool, now_us);
    struct machine_sample machine = machine_read(MACHINE_FRESH_US);
    struct pool_load load = {
        .head_wait_us = pool_head_wait_us(pool),
        .span_s = (double)(now_us - start->taken_us) / 1e6,
        .arrivals = new_arrivals(pool) - start->arrivals,
        .unclaimed = pool->rejected_by_store - start->rejected_by_store,
        .runs = runs.count,
        .run_s = runs.count ? (double)runs.mean_us / 1e6 : NAN,
        .cpu_share = cpu_share_since(pool, start),
        .cores = pools_settings()->cores,
        .thread_limit = pools_settings()->limits.threads,
        .idle_cores = machine_idle_cores(&start->machine, &machine),
        .runnable = machine.runnable,
    };
    executor_read_stats(pool->executor, &load.stats);
    load.held = load.stats.paused && !pool->paused;
    load.rejections = load.stats.rejected - start->rejected + load.unclaimed;
    return load;
}

static bool may_need_threads(struct pool *pool)
{
    if (!pool->settings.target_wait_ms)
        return false;
    struct executor_stats stats;
    executor_read_stats(pool->executor, &stats);
    return !stats.paused && stats.queued + stats.deferred > 0;
}

static void tick(struct timer *timer)
{
    const GPtrArray *pools = pools_all();
    struct machine_sample before = last_tick;
    bool ticking = false;
    for (guint i = 0; i < pools->len; i++) {
        struct pool *pool = pools->pdata[i];
        if (!may_need_threads(pool))
            continue;
        if (!ticking)
            last_tick = machine_read(0);
        ticking = true;

        struct pool_load load = tuning_measure(pool);
        load.idle_cores = machine_idle_cores(&before, &last_tick);
        int64_t waiting = load.stats.queued + load.stats.deferred;
        load.drained = before.taken_us ? pool->tuning->waiting - waiting : 0;
        pool->tuning->waiting = waiting;
        int count = tuning_threads_to_add(&pool->settings, &load);
        if (count)
            executor_grow(pool->executor, count);
    }
    if (ticking)
        timer_start(timer, TICK_US);
    else
        last_tick = (struct machine_sample){0};
}

void tuning_notice_arrival(struct pool *pool)
{
    take_snapshot_if_due(pool, clock_steady_us());
    pool->tuning->noticed = new_arrivals(pool);
    if (pool->settings.target_wait_ms && !ticker.source && !stopped)
        timer_start(&ticker, TICK_US);
}

void tuning_stop(void)
{
    timer_stop(&ticker);
    stopped = true;
}
