/*
 * Every meter that taskd has, and the endpoints metrics and prometheus. Nothing is registered or kept between
 * scrapes: each reads what exists now, so no series can go stale.
 */
#include <string.h>

#include "actuator/endpoints.h"
#include "base/clock.h"
#include "metrics/machine.h"
#include "metrics/meter.h"
#include "runner/registry.h"
#include "schedule/schedule.h"
#include "task/cluster/cluster.h"

/* Sorted by name. */
/* clang-format off */
#define METERS(X) \
    X(RUN_TIME,        "executor",                    TIMER,   "seconds", "Run time of attempts, failed ones too") \
    X(ACTIVE,          "executor.active",             GAUGE,   "threads", "Threads that run a task now") \
    X(LARGEST_ACTIVE,  "executor.active.largest",     GAUGE,   "threads", "Most threads that have been busy at once") \
    X(COMPLETED,       "executor.completed",          COUNTER, "tasks",   "Attempts that have ended") \
    X(DEFERRED,        "executor.deferred",           GAUGE,   "tasks",   "Tasks that wait for room in the queue") \
    X(WAIT_TIME,       "executor.idle",               TIMER,   "seconds", "Time that tasks waited for a thread") \
    X(PAUSED,          "executor.paused",             GAUGE,   NULL,      "1 while the executor is paused") \
    X(CORE_SIZE,       "executor.pool.core",          GAUGE,   "threads", "Core size of the pool") \
    X(LARGEST_POOL,    "executor.pool.largest",       GAUGE,   "threads", "Most threads that the pool has had") \
    X(MAX_SIZE,        "executor.pool.max",           GAUGE,   "threads", "Most threads that the pool may have") \
    X(POOL_SIZE,       "executor.pool.size",          GAUGE,   "threads", "Threads in the pool now") \
    X(QUEUE_REMAINING, "executor.queue.remaining",    GAUGE,   "tasks",   "Free places in the queue") \
    X(HEAD_WAIT,       "executor.queue.wait",         GAUGE,   "seconds", "How long the next task has waited") \
    X(QUEUED,          "executor.queued",             GAUGE,   "tasks",   "Tasks in the queue") \
    X(REJECTED,        "executor.rejected",           COUNTER, "tasks",   "Uses of the rejection policy") \
    X(SUBMITTED,       "executor.submitted",          COUNTER, "tasks",   "Tasks offered, refused ones too") \
    X(CPU_TIME,        "process.cpu.time",            COUNTER, "ns",      "CPU time of the daemon, without hosts") \
    X(CPU_USAGE,       "process.cpu.usage",           GAUGE,   NULL,      "The daemon's recent share of its cores") \
    X(MAX_FILES,       "process.files.max",           GAUGE,   "files",   "Limit on open descriptors") \
    X(OPEN_FILES,      "process.files.open",          GAUGE,   "files",   "Open descriptors") \
    X(RESIDENT,        "process.memory.rss",          GAUGE,   "bytes",   "Resident memory, without hosts") \
    X(START_TIME,      "process.start.time",          GAUGE,   "seconds", "When the daemon started, since 1970") \
    X(THREADS,         "process.threads",             GAUGE,   "threads", "Threads of the daemon") \
    X(UPTIME,          "process.uptime",              GAUGE,   "seconds", "How long the daemon has run") \
    X(CORES,           "system.cpu.count",            GAUGE,   NULL,      "Cores that the daemon may use") \
    X(MACHINE_USAGE,   "system.cpu.usage",            GAUGE,   NULL,      "Recent busy share of the processors") \
    X(LOAD_AVERAGE,    "system.load.average.1m",      GAUGE,   NULL,      "Load average over a minute") \
    X(CONFIG_PENDING,  "taskd.config.pending",        GAUGE,   "keys",    "Changed keys that wait for a restart") \
    X(CONFIG_REFUSED,  "taskd.config.refused",        GAUGE,   NULL,      "1 if the last reload was refused") \
    X(HOST_RESTARTS,   "taskd.host.restarts",         COUNTER, NULL,      "Hosts of a plugin that were replaced") \
    X(HOSTS,           "taskd.hosts",                 GAUGE,   NULL,      "Host processes of a plugin") \
    X(MEMORY_LIMIT,    "taskd.memory.max",            GAUGE,   "bytes",   "taskd.limits.memory") \
    X(MEMORY,          "taskd.memory.used",           GAUGE,   "bytes",   "Request bodies and memory-only tasks") \
    X(NODES,           "taskd.nodes",                 GAUGE,   NULL,      "Nodes of the cluster, alive or silent") \
    X(PLUGIN_FAILED,   "taskd.plugin.failed",         GAUGE,   NULL,      "1 if a plugin's file cannot be loaded") \
    X(LAST_FAILED,     "taskd.schedule.failing",      GAUGE,   NULL,      "1 if a schedule's last run did not succeed") \
    X(LAST_SUCCESS,    "taskd.schedule.last.success", GAUGE,   "seconds", "Last success, since 1970; 0 if none") \
    X(SKIPPED,         "taskd.schedule.skipped",      COUNTER, "runs",    "Runs that a schedule left out") \
    X(COMMITS,         "taskd.store.commits",         COUNTER, NULL,      "Commits to the store") \
    X(STORE_LIMIT,     "taskd.store.max",             GAUGE,   "bytes",   "taskd.store.max-size") \
    X(STORE_RECORDS,   "taskd.store.records",         GAUGE,   NULL,      "Finished tasks that are kept") \
    X(STORE_SIZE,      "taskd.store.size",            GAUGE,   "bytes",   "Size of the store") \
    X(STORE_WRITABLE,  "taskd.store.writable",        GAUGE,   NULL,      "1 while the store can be written") \
    X(TASKS,           "taskd.tasks",                 COUNTER, "tasks",   "Tasks that reached a final state") \
    X(OLDEST_AGE,      "taskd.tasks.oldest.age",      GAUGE,   "seconds", "Age of the oldest unfinished task") \
    X(UNFINISHED,      "taskd.tasks.unfinished",      GAUGE,   NULL,      "Unfinished tasks, by state") \
    X(PENDING_LIMIT,   "taskd.tasks.unfinished.max",  GAUGE,   NULL,      "taskd.limits.pending")
/* clang-format on */

#define AS_METER_ID(id, ...) METER_##id,
enum meter_id { METERS(AS_METER_ID) METER_COUNT };

/* The tag that names an executor. It is the first of its series. */
#define EXECUTOR_TAG "name"

/* A copy, which any thread may read. It borrows only from the settings in force. */
struct scrape {
    GArray *series[METER_COUNT]; /* struct series */
    GPtrArray *owned;
};

#define AS_METER(id, name, kind, unit, description) {name, METER_##kind, unit, description},
static const struct meter meters[METER_COUNT] = {METERS(AS_METER)};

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
    int64_t head_wait_us = actuator_read_pool(pool, &stats);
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
    RECORD(HEAD_WAIT, (double)head_wait_us / 1e6);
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
    const struct tag *tags = TAGS(scrape, {"type", schedule->name});
    RECORD(LAST_FAILED, schedule->state.run_count && schedule->state.runs[0].state > STATE_SUCCEEDED);
    RECORD(LAST_SUCCESS, (double)schedule->state.last_success_at / 1e3);
    RECORD(SKIPPED, schedule->state.skipped);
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
    for (int alive = 0; alive < 2 && counts[0] + counts[1] > 0; alive++) {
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

    RECORD(CONFIG_PENDING, actuator_daemon->config()->pending->len);
    RECORD(CONFIG_REFUSED, actuator_daemon->reload_problem() != NULL);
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

static struct scrape *scrape_take(void)
{
    struct scrape *scrape = g_new(struct scrape, 1);
    scrape->owned = g_ptr_array_new_with_free_func(g_free);
    for (size_t id = 0; id < METER_COUNT; id++)
        scrape->series[id] = g_array_new(false, false, sizeof(struct series));

    const GPtrArray *pools = pools_all();
    for (guint i = 0; i < pools->len; i++)
        read_pool(scrape, pools->pdata[i]);
    engine_each_type(read_type, scrape);
    schedules_each_configured(read_schedule, scrape);
    plugins_each(read_plugin, scrape);
    read_nodes(scrape);
    read_daemon(scrape);
    read_process(scrape);
    return scrape;
}

static void scrape_free(struct scrape *scrape)
{
    for (size_t id = 0; id < METER_COUNT; id++)
        g_array_unref(scrape->series[id]);
    g_ptr_array_unref(scrape->owned);
    g_free(scrape);
}

/* The endpoints. */

static cJSON *executor_values(const struct scrape *scrape)
{
    cJSON *executors = cJSON_CreateObject();
    const GArray *pools = scrape->series[METER_ACTIVE];
    for (guint i = 0; i < pools->len; i++) {
        cJSON *values = cJSON_AddObjectToObject(executors, series_at(pools, i)->tags[0].value);
        for (size_t id = 0; id < METER_COUNT; id++)
            if (meters[id].kind != METER_TIMER && g_str_has_prefix(meters[id].name, "executor."))
                cJSON_AddNumberToObject(values, meters[id].name, series_at(scrape->series[id], i)->value);
    }
    return executors;
}

static GString *write_metrics(const struct report *report)
{
    struct scrape *scrape = report->input;
    cJSON *json = cJSON_CreateObject();
    cJSON *names = cJSON_AddArrayToObject(json, "names");
    for (size_t id = 0; id < METER_COUNT; id++)
        if (scrape->series[id]->len)
            cJSON_AddItemToArray(names, cJSON_CreateString(meters[id].name));
    cJSON_AddItemToObject(json, "executors", executor_values(scrape));
    scrape_free(scrape);
    return json_print(json);
}

void get_metrics(struct http_request *request)
{
    reply_report(request, (struct report){write_metrics, .input = scrape_take()});
}

/* Each "key:value". As in Spring, a lone parameter is split at commas and repeated ones are not. */
static char **read_filters(const struct http_request *request)
{
    const char *filter = http_option(request, "tag");
    if (filter && !http_option_nth(request, "tag", 1))
        return g_strsplit(filter, ",", -1);
    g_autoptr(GStrvBuilder) filters = g_strv_builder_new();
    for (size_t i = 0; (filter = http_option_nth(request, "tag", i)); i++)
        g_strv_builder_add(filters, filter);
    return g_strv_builder_end(filters);
}

/* The value that `filter` asks of this tag, or NULL if it is about another. */
static const char *wanted_value(const char *filter, const struct tag *tag)
{
    size_t length = strcspn(filter, ":");
    return strlen(tag->key) == length && strncmp(filter, tag->key, length) == 0 ? filter + length + 1 : NULL;
}

static bool matches(const struct series *series, char **filters)
{
    for (; *filters; filters++) {
        const struct tag *tag = series->tags;
        while (tag->key && g_strcmp0(wanted_value(*filters, tag), tag->value) != 0)
            tag++;
        if (!tag->key)
            return false;
    }
    return true;
}

static bool is_filtered_on(const struct tag *tag, char **filters)
{
    for (; *filters; filters++)
        if (wanted_value(*filters, tag))
            return true;
    return false;
}

/* All series of a meter have the same keys in the same order. */
static void add_available_tags(cJSON *json, const GArray *series, char **filters)
{
    cJSON *available = cJSON_AddArrayToObject(json, "availableTags");
    const struct tag *tags = series_at(series, 0)->tags;
    for (size_t position = 0; tags[position].key; position++) {
        if (is_filtered_on(&tags[position], filters))
            continue;
        cJSON *entry = json_append_object(available);
        json_add_text(entry, "tag", tags[position].key);
        cJSON *values = cJSON_AddArrayToObject(entry, "values");
        g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
        for (guint i = 0; i < series->len; i++) {
            const char *value = series_at(series, i)->tags[position].value;
            if (g_hash_table_add(seen, (char *)value))
                cJSON_AddItemToArray(values, cJSON_CreateString(value));
        }
    }
}

static void add_measurement(cJSON *measurements, const char *statistic, double value)
{
    char text[METER_NUMBER_SIZE];
    cJSON *measurement = json_append_object(measurements);
    json_add_text(measurement, "statistic", statistic);
    cJSON_AddRawToObject(measurement, "value", meter_format_number(value, text));
}

static void add_measurements(cJSON *json, const struct meter *meter, const GArray *series)
{
    double sum = 0;
    double total_us = 0;
    double max = 0;
    for (guint i = 0; i < series->len; i++) {
        const struct series *one = series_at(series, i);
        sum += one->timer ? (double)one->timer->count : one->value;
        total_us += one->timer ? (double)one->timer->total_us : 0;
        max = MAX(max, one->value);
    }
    cJSON *measurements = cJSON_AddArrayToObject(json, "measurements");
    add_measurement(measurements, meter->kind == METER_GAUGE ? "VALUE" : "COUNT", sum);
    if (meter->kind == METER_TIMER) {
        add_measurement(measurements, "TOTAL_TIME", total_us / 1e6);
        add_measurement(measurements, "MAX", max);
    }
}

/* NULL if no series matches. */
static cJSON *describe_meter(const struct meter *meter, const GArray *all, char **filters)
{
    g_autoptr(GArray) series = g_array_new(false, false, sizeof(struct series));
    for (guint i = 0; i < all->len; i++)
        if (matches(series_at(all, i), filters))
            g_array_append_vals(series, series_at(all, i), 1);
    if (!series->len)
        return NULL;

    cJSON *json = cJSON_CreateObject();
    json_add_text(json, "name", meter->name);
    json_add_text(json, "description", meter->description);
    json_add_text(json, "baseUnit", meter->unit);
    add_measurements(json, meter, series);
    add_available_tags(json, series, filters);
    return json;
}

void get_metric(struct http_request *request)
{
    g_auto(GStrv) filters = read_filters(request);
    for (char **filter = filters; *filter; filter++) {
        if (!strchr(*filter, ':')) {
            http_reply_problem(request, 400, "The tag \"%s\" has no colon; write it as KEY:VALUE.", *filter);
            return;
        }
    }

    struct scrape *scrape = scrape_take();
    cJSON *json = NULL;
    for (size_t id = 0; id < METER_COUNT; id++)
        if (strcmp(meters[id].name, http_path_part(request, 0)) == 0)
            json = describe_meter(&meters[id], scrape->series[id], filters);
    scrape_free(scrape);
    reply_json(request, 200, json);
}

static GString *write_prometheus(const struct report *report)
{
    struct scrape *scrape = report->input;
    enum exposition format =
        g_str_equal(report->media, MEDIA_OPENMETRICS) ? EXPOSITION_OPENMETRICS : EXPOSITION_TEXT;
    GString *text = g_string_new(NULL);
    for (size_t id = 0; id < METER_COUNT; id++)
        prometheus_append(text, format, &meters[id], scrape->series[id]);
    scrape_free(scrape);
    return g_string_append(text, format == EXPOSITION_OPENMETRICS ? "# EOF\n" : "");
}

void get_prometheus(struct http_request *request)
{
    reply_report(request, (struct report){write_prometheus, .input = scrape_take()});
}
