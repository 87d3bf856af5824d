/* Nothing is registered or kept between scrapes: each reads what exists now, so no series can go stale. */
#include "actuator/meters.h"

#include <string.h>

#include "actuator/endpoints.h"
#include "base/clock.h"
#include "metrics/process.h"
#include "runner/registry.h"
#include "schedule/schedule.h"
#include "task/cluster/cluster.h"

#define AS_METER(id, name, kind, unit, description) {name, METER_##kind, unit, description},
const struct meter meters[METER_COUNT] = {METERS(AS_METER)};

static void *own(struct scrape *scrape, void *memory)
{
    g_ptr_array_add(scrape->owned, memory);
    return memory;
}

static bool has_key(const struct tag *tags, const char *key)
{
    for (; tags->key; tags++)
        if (strcmp(tags->key, key) == 0)
            return true;
    return false;
}

/* A series' own tags, then those of management.metrics.tags whose keys are still free. */
static const struct tag *with_common_tags(struct scrape *scrape, const struct tag *own_tags)
{
    const size_t own_tags_max = 2;
    const GArray *common = actuator_settings()->management.metric_tags;
    struct tag *tags = own(scrape, g_new0(struct tag, own_tags_max + common->len + 1));
    size_t count = 0;
    for (; own_tags[count].key; count++)
        tags[count] =
            (struct tag){own_tags[count].key, own(scrape, g_utf8_make_valid(own_tags[count].value, -1))};
    for (guint i = 0; i < common->len; i++) {
        const struct setting *tag = &g_array_index(common, struct setting, i);
        if (!has_key(tags, tag->name) && strcmp(tag->name, "le") != 0)
            tags[count++] = (struct tag){tag->name, tag->value};
    }
    return tags;
}

#define TAGS(scrape, ...) with_common_tags(scrape, (const struct tag[]){__VA_ARGS__, {0}})

static void add_series(struct scrape *scrape, enum meter_id id, const struct tag *tags, double value,
                       const struct histogram *timer)
{
    struct series series = {tags, value, NULL};
    if (timer) {
        series.value = (double)histogram_read_recent(timer, clock_steady_us()).max_us / 1e6;
        struct timer_reading reading = {timer->count, timer->total_us, {0}};
        memcpy(reading.buckets, timer->buckets, sizeof reading.buckets);
        series.timer = own(scrape, g_memdup2(&reading, sizeof reading));
    }
    g_array_append_val(scrape->series[id], series);
}

/* These use the `scrape` and `tags` in scope. */
#define RECORD(id, number) add_series(scrape, METER_##id, tags, (double)(number), NULL)
#define RECORD_TIMER(id, timer) add_series(scrape, METER_##id, tags, 0, timer)

static void read_pool(struct scrape *scrape, struct pool *pool)
{
    const struct tag *tags = TAGS(scrape, {EXECUTOR_TAG, pool->name});
    struct executor_stats stats;
    actuator_read_pool(pool, &stats);
    RECORD(ACTIVE, stats.active);
    RECORD(LARGEST_ACTIVE, stats.largest_active);
    RECORD(COMPLETED, stats.completed);
    RECORD(DEFERRED, stats.deferred);
    RECORD(PAUSED, pool->paused);
    RECORD(CORE_SIZE, pool->settings.options.core_size);
    RECORD(LARGEST_POOL, stats.largest_pool_size);
    RECORD(MAX_SIZE, pool->settings.options.max_size);
    RECORD(POOL_SIZE, stats.pool_size);
    RECORD(QUEUE_REMAINING, stats.queue_remaining);
    RECORD(HEAD_WAIT, (double)pool_head_wait_us(pool) / 1e6);
    RECORD(QUEUED, stats.queued);
    RECORD(REJECTED, stats.rejected);
    RECORD(SUBMITTED, pool->arrivals);
    RECORD_TIMER(RUN_TIME, &pool->run_time);
    RECORD_TIMER(WAIT_TIME, &pool->wait_time);
}

static void read_type(const struct type_stats *type, void *scrape)
{
    for (enum task_state state = STATE_SUCCEEDED; state < STATE_COUNT; state++) {
        const struct tag *tags = TAGS(scrape, {"outcome", state_name(state)}, {"type", type->name});
        RECORD(TASKS, type->ended[state]);
    }
}

static void read_schedule(const struct schedule_status *schedule, void *scrape)
{
    const struct tag *tags = TAGS(scrape, {"type", schedule->type});
    RECORD(LAST_FAILED, schedule->last_state > STATE_SUCCEEDED);
    RECORD(LAST_SUCCESS, (double)schedule->last_success_at / 1e3);
    RECORD(SKIPPED, schedule->skipped);
}

static void read_plugin(const struct plugin_status *plugin, void *scrape)
{
    const struct tag *tags = TAGS(scrape, {"plugin", plugin->name});
    RECORD(HOSTS, plugin->hosts);
    RECORD(HOST_RESTARTS, plugin->host_restarts);
    RECORD(PLUGIN_FAILED, plugin->error != NULL);
}

static void count_node(const struct node_status *node, void *counts)
{
    ((int *)counts)[node->alive]++;
}

static void read_nodes(struct scrape *scrape)
{
    int counts[2] = {0};
    cluster_each_node(count_node, counts);
    for (int alive = 0; alive < 2; alive++) {
        const struct tag *tags = TAGS(scrape, {"state", alive ? "alive" : "silent"});
        RECORD(NODES, counts[alive]);
    }
}

static void read_daemon(struct scrape *scrape)
{
    const struct settings *settings = actuator_settings();
    const struct tag *tags = TAGS(scrape, {0});
    struct engine_stats engine;
    struct store_status store;
    engine_read_stats(&engine);
    store_read_status(engine_store(), &store);

    RECORD(CONFIG_PENDING, actuator_daemon()->config()->pending->len);
    RECORD(CONFIG_REFUSED, actuator_daemon()->reload_problem() != NULL);
    RECORD(MEMORY, engine.memory_bytes);
    RECORD(MEMORY_LIMIT, settings->limits.memory_bytes);
    RECORD(COMMITS, store.commits);
    RECORD(STORE_LIMIT, settings->store.max_size_bytes);
    RECORD(STORE_RECORDS, store.finished);
    RECORD(STORE_SIZE, store.size_bytes);
    RECORD(STORE_WRITABLE, !store.problem);
    RECORD(OLDEST_AGE, (double)engine.oldest_age_ms / 1e3);
    RECORD(PENDING_LIMIT, settings->limits.pending);
    for (enum task_state state = 0; !state_is_final(state); state++) {
        tags = TAGS(scrape, {"state", state_name(state)});
        RECORD(UNFINISHED, engine.unfinished[state]);
    }
}

static void read_process(struct scrape *scrape)
{
    const struct tag *tags = TAGS(scrape, {0});
    struct process_usage usage = process_read_usage();
    int cores = actuator_settings()->cores;
    RECORD(CPU_TIME, usage.cpu_us * 1000);
    RECORD(CPU_USAGE, MIN(usage.cores_used / cores, 1));
    RECORD(MAX_FILES, usage.max_files);
    RECORD(OPEN_FILES, usage.open_files);
    RECORD(RESIDENT, usage.resident_bytes);
    RECORD(START_TIME, (double)usage.started_at / 1e3);
    RECORD(THREADS, usage.threads);
    RECORD(UPTIME, (double)usage.uptime_us / 1e6);
    RECORD(CORES, cores);
    RECORD(MACHINE_USAGE, usage.machine_busy);
    RECORD(LOAD_AVERAGE, usage.load_average);
}

struct scrape *scrape_take(void)
{
    struct scrape *scrape = g_new(struct scrape, 1);
    scrape->owned = g_ptr_array_new_with_free_func(g_free);
    for (size_t id = 0; id < METER_COUNT; id++)
        scrape->series[id] = g_array_new(false, false, sizeof(struct series));

    const GPtrArray *pools = pools_all();
    for (guint i = 0; i < pools->len; i++)
        read_pool(scrape, pools->pdata[i]);
    engine_each_type(read_type, scrape);
    schedules_each(read_schedule, scrape);
    plugins_each(read_plugin, scrape);
    if (store_is_shared(engine_store()))
        read_nodes(scrape);
    read_daemon(scrape);
    read_process(scrape);
    return scrape;
}

void scrape_free(struct scrape *scrape)
{
    for (size_t id = 0; id < METER_COUNT; id++)
        g_array_unref(scrape->series[id]);
    g_ptr_array_unref(scrape->owned);
    g_free(scrape);
}
