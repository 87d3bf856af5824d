/*
 * Claiming. A pool asks for as many tasks as would start at once. Where tasks are so short that a trip to the
 * database would leave its threads idle, it also claims what it would run in the next few hundredths of a
 * second and during two such trips, and gives that back if it stalls. Claiming and giving back never
 * overlap, or later tasks would overtake those on their way back.
 */
#include "base/clock.h"
#include "task/cluster/internal.h"

#define SAMPLE_TASKS 16
/* Between these, a task is short if a trip takes longer. */
#define ALWAYS_SHORT_US 2000
#define NEVER_SHORT_US 10000
#define AHEAD_US 80000
#define AHEAD_MAX 5000
#define LONGEST_TRIP_US 250000
/* Claims may run this far ahead of the storing of outcomes. */
#define UNSTORED_MAX 10000
#define PROBLEM_PAUSE_MS 100

struct pace {
    bool drained;      /* the last claim came short, and there has been no notification since */
    bool counted_last; /* the class of the latest task claimed */
    int ahead;
    int64_t sampled_at;
    uint64_t sampled_count;
    uint64_t sampled_us;
    uint64_t count_at_last_check;
};

static GHashTable *paces; /* by executor */
static bool giving_back;
static bool stall_check_owed; /* its time came during a claim */

/* Shared with the jobs' threads. */
static GArray *demands;
static GArray *parents;
static struct withholding withholding;
static GArray *claims;
static GArray *corrections;
static GArray *cancelled;

static struct db_job claiming;
static struct db_job reconciling;

static struct pace *pace_of(const char *executor)
{
    if (!paces)
        paces = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    struct pace *pace = g_hash_table_lookup(paces, executor);
    if (!pace)
        g_hash_table_insert(paces, (char *)executor, pace = g_new0(struct pace, 1));
    return pace;
}

/* Without the trips, a slow database would slow the pace, which would shrink the claims, and so on. */
static int64_t horizon_us(void)
{
    return AHEAD_US + 2 * MIN(claiming.took_us, LONGEST_TRIP_US);
}

static void sample_pace(struct pace *pace, const struct histogram *run_time)
{
    int64_t now = clock_steady_us(), elapsed = now - pace->sampled_at;
    int64_t count = (int64_t)(run_time->count - pace->sampled_count);
    if (elapsed < 4 * horizon_us() && (count < MAX(SAMPLE_TASKS, pace->ahead / 2) || elapsed == 0))
        return;
    int64_t short_us = CLAMP(claiming.took_us, ALWAYS_SHORT_US, NEVER_SHORT_US);
    bool is_short =
        count >= SAMPLE_TASKS && (int64_t)(run_time->total_us - pace->sampled_us) < count * short_us;
    pace->ahead = is_short ? (int)MIN(MIN(count * horizon_us() / elapsed, 4 * count), AHEAD_MAX) : 0;
    pace->sampled_at = now;
    pace->sampled_count = run_time->count;
    pace->sampled_us = run_time->total_us;
}

int claims_threads(const struct pool *pool)
{
    /* Spring's default, no maximum at all, is not a wish for a thread for every task in the queue. */
    const struct executor_options *options = &pool->settings.options;
    bool keeps_to_core = options->max_size == INT32_MAX && options->growth == GROWTH_QUEUE_FIRST;
    return keeps_to_core ? MAX(options->core_size, 1) : options->max_size;
}

static void add_demand(const struct pool *pool)
{
    struct pace *pace = pace_of(pool->name);
    if (pace->drained || pool->paused || pool->retired)
        return;
    struct executor_stats stats;
    executor_read_stats(pool->executor, &stats);
    sample_pace(pace, &pool->run_time);
    int64_t waiting = stats.queued + stats.deferred;
    int64_t free_threads = MAX(claims_threads(pool), stats.pool_size) - stats.active - waiting;
    /* An awaited child gets a thread even past the limit for all executors. */
    bool lacks_threads = stats.room == 0 && free_threads > 0 && permits_any_awaiting();
    struct demand demand = {
        .executor = pool->name,
        .room = (int)CLAMP(lacks_threads ? free_threads : MIN(stats.room, free_threads), 0, AHEAD_MAX),
        .only_awaited = engine.stopping || lacks_threads,
        .takes_turns = pool_can_reject(pool),
        .counted_first = !pace->counted_last};
    if (!demand.only_awaited && waiting <= pace->ahead / 2)
        demand.ahead = pace->ahead - (int)waiting;
    if (demand.only_awaited && !parents)
        parents = permits_awaiting();
    if (demand.room + demand.ahead == 0 || (demand.only_awaited && parents->len == 0))
        return;
    /* A type under a limit is claimed only into `room`, so with none an empty answer proves nothing. */
    pace->drained = !demand.only_awaited && demand.room > 0;
    g_array_append_val(demands, demand);
}

static void clear_withholding(void)
{
    g_clear_pointer(&withholding.types, g_ptr_array_unref);
    g_clear_pointer(&withholding.parents, g_array_unref);
}

/* The store's side of task_is_shut_out, while taskd winds down. */
static void withhold_long_types(void)
{
    withholding = (struct withholding){g_ptr_array_new(), g_array_new(FALSE, FALSE, sizeof(uint64_t))};
    for (guint i = 0; i < task_types_all()->len; i++) {
        const struct task_type *type = task_types_all()->pdata[i];
        if (type->settings->has_own_period)
            g_ptr_array_add(withholding.types, (char *)type->name);
    }
    g_autoptr(GPtrArray) tasks = table_unfinished();
    for (guint i = 0; i < tasks->len; i++) {
        struct task *task = tasks->pdata[i];
        if (task->stage == STAGE_POOL && atomic_load(&task->run))
            g_array_append_val(withholding.parents, task->id);
    }
}

static bool prepare_claim(void)
{
    if (giving_back || reconciling.wanted || reconciling.busy ||
        shared_held(cluster_store()) > (size_t)engine_settings()->limits.threads + UNSTORED_MAX)
        return false;
    struct store_status status;
    store_read_status(cluster_store(), &status);
    if (status.problem) {
        db_job_request_after(&claiming, PROBLEM_PAUSE_MS);
        return false;
    }
    clear_withholding();
    if (engine.winding_down && !engine.stopping)
        withhold_long_types();
    g_clear_pointer(&parents, g_array_unref);
    demands = demands ? g_array_set_size(demands, 0) : g_array_new(FALSE, FALSE, sizeof(struct demand));
    for (guint i = 0; i < pools_all()->len; i++)
        add_demand(pools_all()->pdata[i]);
    return demands->len > 0;
}

static bool claim(GError **error)
{
    claims = shared_claim(cluster_store(), demands, parents, &withholding, error);
    return claims != NULL;
}

static void given_back(struct store_write *write UNUSED, enum write_result result UNUSED)
{
    giving_back = false;
    db_job_request(&claiming);
}

/* Writes are stored in order, so an empty one tells when those before it are. */
static void await_giving_back(void)
{
    static struct store_write marker;
    marker = (struct store_write){.done = given_back, .must_persist = true};
    giving_back = true;
    store_write(cluster_store(), &marker);
}

static bool is_claimed(struct job *job)
{
    return job_task(job)->durable;
}

static void give_back_queued(struct pool *pool)
{
    g_autoptr(GPtrArray) jobs = executor_remove_if(pool->executor, is_claimed);
    for (unsigned i = 0; i < jobs->len; i++)
        claims_give_back(job_task(jobs->pdata[i]));
}

static void check_for_stalls(struct timer *timer)
{
    stall_check_owed = claiming.under_way;
    if (giving_back)
        timer_start(timer, 2 * horizon_us());
    if (stall_check_owed || giving_back)
        return;
    bool any_stalled = false;
    for (guint i = 0; i < pools_all()->len; i++) {
        struct pool *pool = pools_all()->pdata[i];
        struct pace *pace = pace_of(pool->name);
        struct executor_stats stats;
        executor_read_stats(pool->executor, &stats);
        int64_t about_to_start = pool->paused ? 0 : MAX(stats.pool_size - stats.active, 0);
        uint64_t waiting = (uint64_t)MAX(stats.queued + stats.deferred - about_to_start, 0);
        uint64_t ran = pool->run_time.count - pace->count_at_last_check;
        pace->count_at_last_check = pool->run_time.count;
        if (stats.queued + stats.deferred == 0 || !pool->settings.durable)
            continue;
        if (ran < waiting) {
            pace->ahead = 0;
            any_stalled = true;
            give_back_queued(pool);
        } else {
            timer_start(timer, 2 * horizon_us());
        }
    }
    if (any_stalled)
        await_giving_back();
}

static struct timer stall_check = {.fire = check_for_stalls};
static int64_t stall_check_at;

static void after_claim(const struct demand *demand, int count)
{
    struct pool *pool = pool_find(demand->executor);
    if (count == 0 || !pool)
        return;
    struct executor_stats stats;
    executor_read_stats(pool->executor, &stats);
    if (stats.pool_size < claims_threads(pool))
        executor_grow(pool->executor, MIN(count, claims_threads(pool) - stats.pool_size));
    progress_report_soon();
    if (count == demand->room || count >= demand->room + demand->ahead) {
        pace_of(pool->name)->drained = false;
        db_job_request(&claiming);
    }
    if (clock_steady_us() >= stall_check_at) {
        stall_check_at = clock_steady_us() + 2 * horizon_us();
        timer_start(&stall_check, 2 * horizon_us());
    }
}

static void run_claims(void)
{
    g_autoptr(GArray) arrived = g_steal_pointer(&claims);
    for (guint d = 0; d < demands->len; d++) {
        const struct demand *demand = &g_array_index(demands, struct demand, d);
        struct pace *pace = pace_of(demand->executor);
        int count = 0;
        for (guint i = 0; i < arrived->len; i++) {
            struct claim *claim = &g_array_index(arrived, struct claim, i);
            if (!claim->record || claim->record->executor != demand->executor)
                continue;
            if (claim->overtaken)
                claims_lose(claim->record->id, claim->overtaken);
            claims_run(g_steal_pointer(&claim->record), claim->lost.number ? &claim->lost : NULL,
                       claim->waited_ms);
            pace->counted_last = claim->counted;
            count++;
        }
        after_claim(demand, count);
    }
}

static void claimed(bool worked)
{
    if (worked)
        run_claims();
    else
        db_job_request(&reconciling);
    if (stall_check_owed)
        check_for_stalls(&stall_check);
}

static struct db_job claiming = {.name = "claim tasks",
                                 .thread = DB_THREAD_WORK,
                                 .prepare = prepare_claim,
                                 .work = claim,
                                 .done = claimed};

static bool reconcile(GError **error)
{
    corrections = shared_reconcile(cluster_store(), error);
    return corrections != NULL;
}

static void reconciled(bool worked)
{
    if (!worked)
        return;
    g_autoptr(GArray) found = g_steal_pointer(&corrections);
    for (guint i = 0; i < found->len; i++) {
        const struct correction *correction = &g_array_index(found, struct correction, i);
        if (correction->lost)
            claims_lose(correction->id, correction->fence);
        else
            claims_cancel(correction->id);
    }
    claims_notify(NOTIFY_WORK);
}

static struct db_job reconciling = {
    .name = "check this node's claims", .thread = DB_THREAD_WORK, .work = reconcile, .done = reconciled};

static bool find_cancelled(GError **error)
{
    cancelled = shared_cancelled(cluster_store(), error);
    return cancelled != NULL;
}

static void stop_cancelled(bool worked)
{
    g_autoptr(GArray) ids = g_steal_pointer(&cancelled);
    for (guint i = 0; worked && i < ids->len; i++)
        claims_cancel(g_array_index(ids, uint64_t, i));
}

/* On the thread that claims, so that it cannot overtake the claim of the task in question. */
static struct db_job cancelling = {.name = "look for cancelled tasks",
                                   .thread = DB_THREAD_WORK,
                                   .work = find_cancelled,
                                   .done = stop_cancelled};

void claims_notify(enum notification notified)
{
    if (notified & NOTIFY_CANCEL)
        db_job_request(&cancelling);
    if (notified & NOTIFY_RECONNECTED)
        db_job_request(&reconciling);
    if (notified & (NOTIFY_WORK | NOTIFY_METADATA))
        for (guint i = 0; i < pools_all()->len; i++)
            pace_of(((const struct pool *)pools_all()->pdata[i])->name)->drained = false;
    db_job_request(&claiming);
}

void cluster_look_for_work(void)
{
    db_job_request(&claiming);
}

void claims_close(void)
{
    clear_withholding();
    timer_stop(&stall_check);
}
