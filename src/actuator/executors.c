/* The endpoint executors: all that a live chart needs in one answer, and resize, reset, pause and resume. */
#include "actuator/endpoints.h"

#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "config/value.h"
#include "metrics/machine.h"
#include "pool/tuning.h"
#include "task/cluster/cluster.h"

#define POOLS_PER_TURN 200

static const struct size_field {
    const char *name;
    size_t offset;
    int min;
} size_fields[] = {
    {"coreSize", offsetof(struct pool_sizes, core_size), 0},
    {"maxSize", offsetof(struct pool_sizes, max_size), 1},
    {"queueCapacity", offsetof(struct pool_sizes, queue_capacity), 0},
};

#define SIZE_OF(sizes, field) G_STRUCT_MEMBER(int, sizes, (field)->offset)

int64_t actuator_read_pool(struct pool *pool, struct executor_stats *stats)
{
    int64_t head_wait_us = pool_head_wait_us(pool);
    executor_read_stats(pool->executor, stats);
    stats->rejected += pool->rejected_by_store;
    cluster_add_queue(pool, stats, &head_wait_us);
    return head_wait_us;
}

struct membership {
    const char *own_name; /* NULL outside a cluster */
    int others;
};

static void count_node(const struct node_status *node, void *context)
{
    struct membership *membership = context;
    if (node->self)
        membership->own_name = node->name;
    else
        membership->others += node->alive;
}

static void add_sizes(cJSON *json, const struct pool_sizes *sizes)
{
    for (size_t i = 0; i < G_N_ELEMENTS(size_fields); i++)
        if (SIZE_OF(sizes, &size_fields[i]) >= 0)
            json_add_integer(json, size_fields[i].name, SIZE_OF(sizes, &size_fields[i]));
}

/* Each key that has a value, in camel case and with its unit: keep-alive is keepAliveMs. */
static void add_settings(cJSON *json, const struct pool *pool)
{
    for (const struct key_spec *field = groups[GROUP_EXECUTORS].fields; field->key; field++) {
        const void *member = (const char *)&pool->settings + field->offset;
        const char *unit = field->kind == KIND_DURATION ? "Ms" : field->kind == KIND_SIZE ? "Bytes" : "";
        g_autofree char *name = make_camel_case(g_strconcat(field->key, unit, NULL));
        if (field->fallback || !value_is_blank(field, member))
            cJSON_AddItemToObject(json, name, value_json(field, member));
    }
    add_sizes(cJSON_AddObjectToObject(json, "overrides"), &pool->overrides);
    add_sizes(cJSON_AddObjectToObject(json, "configured"), &pool->configured);
}

static void add_counts(cJSON *json, const struct pool *pool, const struct executor_stats *stats)
{
    json_add_integer(json, "poolSize", stats->pool_size);
    json_add_integer(json, "largestPoolSize", stats->largest_pool_size);
    json_add_integer(json, "active", stats->active);
    json_add_integer(json, "largestActive", stats->largest_active);
    json_add_integer(json, "awaitingChildren", stats->aside);
    json_add_integer(json, "callerRuns", stats->outside);
    json_add_integer(json, "queued", stats->queued);
    json_add_integer(json, "queueRemaining", stats->queue_remaining);
    json_add_integer(json, "deferred", stats->deferred);
    json_add_integer(json, "submitted", (int64_t)pool->arrivals);
    json_add_integer(json, "completed", (int64_t)stats->completed);
    json_add_integer(json, "succeeded", (int64_t)pool->succeeded);
    json_add_integer(json, "failed", (int64_t)pool->failed);
    json_add_integer(json, "rejected", (int64_t)stats->rejected);
}

static void add_milliseconds(cJSON *json, const char *name, int64_t microseconds)
{
    json_add_measure(json, name, (double)microseconds / 1000);
}

static void add_timing(cJSON *json, const struct histogram *histogram)
{
    struct histogram_recent recent = histogram_read_recent(histogram, clock_steady_us());
    json_add_integer(json, "count", (int64_t)histogram->count);
    add_milliseconds(json, "totalMs", (int64_t)histogram->total_us);
    json_add_integer(json, "recentCount", (int64_t)recent.count);
    add_milliseconds(json, "meanMs", recent.mean_us);
    add_milliseconds(json, "p50Ms", recent.p50_us);
    add_milliseconds(json, "p90Ms", recent.p90_us);
    add_milliseconds(json, "p95Ms", recent.p95_us);
    add_milliseconds(json, "p99Ms", recent.p99_us);
    add_milliseconds(json, "maxMs", recent.max_us);
}

static void add_advice(cJSON *json, const struct pool *pool, const struct pool_load *load)
{
    struct executor_settings settings = pool->settings;
    if (queue_for(settings.durable)->grows_first)
        settings.options.growth = GROWTH_THREADS_FIRST;
    struct advice advice = tuning_advise(&settings, load);
    json_add_text(json, "verdict", advice_verdict_name(advice.verdict));
    json_add_text(json, "summary", advice.summary);
    json_add_texts(json, "reasons", (const char *const *)advice.reasons->pdata, advice.reasons->len);
    if (advice.threads)
        json_add_integer(json, "threads", advice.threads);
    cJSON *changes = cJSON_AddObjectToObject(json, "set");
    for (guint i = 0; i < advice.changes->len; i++) {
        const struct setting *change = &g_array_index(advice.changes, struct setting, i);
        cJSON_AddRawToObject(changes, change->name, change->value);
    }
    advice_clear(&advice);
}

static cJSON *describe_pool(struct pool *pool)
{
    struct pool_load load = tuning_measure(pool);
    load.head_wait_us = actuator_read_pool(pool, &load.stats);
    struct membership membership = {0};
    cluster_each_node(count_node, &membership);
    load.other_nodes = pool->settings.durable ? membership.others : 0;

    cJSON *json = cJSON_CreateObject();
    json_add_text(json, "name", pool->name);
    json_add_text(json, "node", membership.own_name);
    json_add_text(json, "state", executor_state_name(load.stats.state));
    cJSON_AddBoolToObject(json, "paused", pool->paused);
    cJSON_AddBoolToObject(json, "retired", pool->retired);
    cJSON_AddBoolToObject(json, "awaitsStore", load.held);
    add_settings(json, pool);
    add_counts(json, pool, &load.stats);
    json_add_integer(json, "recentRejected", (int64_t)load.rejections);
    add_milliseconds(json, "headWaitMs", load.head_wait_us);
    json_add_measure(json, "arrivalRate", load_arrival_rate(&load));
    json_add_measure(json, "cpuShare", load.cpu_share);
    add_timing(cJSON_AddObjectToObject(json, "waitTime"), &pool->wait_time);
    add_timing(cJSON_AddObjectToObject(json, "runTime"), &pool->run_time);
    add_advice(cJSON_AddObjectToObject(json, "advice"), pool, &load);
    return json;
}

static void count_ended(const struct type_stats *type, void *totals)
{
    for (enum task_state state = STATE_SUCCEEDED; state < STATE_COUNT; state++)
        ((uint64_t *)totals)[state] += type->ended[state];
}

static void add_task_totals(cJSON *json)
{
    struct engine_stats engine;
    uint64_t totals[STATE_COUNT] = {0};
    engine_read_stats(&engine);
    memcpy(totals, engine.unfinished, sizeof engine.unfinished);
    engine_each_type(count_ended, totals);
    for (enum task_state state = 0; state < STATE_COUNT; state++)
        json_add_integer(json_member(json, state_is_final(state) ? "finished" : "unfinished"),
                         state_name(state), (int64_t)totals[state]);
    json_add_integer(json, "oldestAgeMs", engine.oldest_age_ms);
}

/* Pools can be read only on the loop, so a long list is written a few at a time. */
struct pool_listing {
    struct timer timer;
    struct http_request *request;
    GQueue names;
    GString *text;
};

static void list_more_pools(struct timer *timer)
{
    struct pool_listing *listing = CONTAINER_OF(timer, struct pool_listing, timer);
    for (int i = 0; i < POOLS_PER_TURN && listing->names.length; i++) {
        struct pool *pool = pool_find(g_queue_pop_head(&listing->names));
        g_autoptr(GString) entry = pool ? json_print(describe_pool(pool)) : NULL;
        if (entry)
            g_string_append_printf(listing->text, "%s%s",
                                   listing->text->str[listing->text->len - 1] == '[' ? "" : ",", entry->str);
    }
    if (listing->names.length)
        timer_start(timer, 1);
    else
        http_reply_string(listing->request, 200, reply_media(listing->request),
                          g_string_append(listing->text, "]}"));
}

void get_executors(struct http_request *request)
{
    cJSON *json = cJSON_CreateObject();
    json_add_instant(json, "time", clock_wall_ms());
    json_add_instant(json, "startedAt", process_started_at());
    add_task_totals(json);
    cJSON_AddItemToObject(json, "held", actuator_describe_held());
    cJSON_AddArrayToObject(json, "executors");
    struct pool_listing *listing = http_allocate(request, sizeof *listing);
    *listing =
        (struct pool_listing){.timer.fire = list_more_pools, .request = request, .text = json_print(json)};
    g_string_truncate(listing->text, listing->text->len - strlen("]}"));
    const GPtrArray *pools = pools_all();
    for (guint i = 0; i < pools->len; i++)
        g_queue_push_tail(&listing->names, (char *)((struct pool *)pools->pdata[i])->name);
    list_more_pools(&listing->timer);
}

/* Replies if there is none. */
static struct pool *requested_pool(struct http_request *request)
{
    const char *name = http_path_part(request, 0);
    struct pool *pool = pool_find(name);
    if (!pool)
        http_reply_problem(request, 404, "There is no executor \"%s\"; GET %s/executors lists them.", name,
                           actuator_settings()->management.base_path);
    return pool;
}

void get_executor(struct http_request *request)
{
    struct pool *pool = requested_pool(request);
    if (pool)
        reply_json(request, 200, describe_pool(pool));
}

static bool read_size(const cJSON *item, struct pool_sizes *sizes, GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(size_fields); i++) {
        const struct size_field *field = &size_fields[i];
        if (strcmp(item->string, field->name) != 0)
            continue;
        if (!cJSON_IsNumber(item) || item->valuedouble != item->valueint || item->valueint < field->min)
            return error_set(error, ERROR_INVALID, "%s must be a whole number from %d to %d.", field->name,
                             field->min, INT32_MAX);
        if (SIZE_OF(sizes, field) >= 0)
            return error_set(error, ERROR_INVALID, "%s is given twice; keep one.", field->name);
        SIZE_OF(sizes, field) = item->valueint;
        return true;
    }
    return error_set(error, ERROR_INVALID,
                     "\"%s\" cannot be set here; use coreSize, maxSize or queueCapacity.", item->string);
}

static bool read_sizes(const cJSON *body, struct pool_sizes *sizes, GError **error)
{
    const cJSON *item;
    *sizes = (struct pool_sizes){-1, -1, -1};
    cJSON_ArrayForEach (item, body)
        if (!read_size(item, sizes, error))
            return false;
    return body->child || error_set(error, ERROR_INVALID,
                                    "Give coreSize, maxSize or queueCapacity, as in {\"coreSize\": 4}.");
}

static void reply_resized(struct http_request *request, struct pool *pool)
{
    const struct executor_options *options = &pool->settings.options;
    http_note_change(request, "core-size %d, max-size %d, queue-capacity %d", options->core_size,
                     options->max_size, options->queue_capacity);
    reply_json(request, 200, describe_pool(pool));
}

void post_executor(struct http_request *request)
{
    struct pool *pool = requested_pool(request);
    if (!pool)
        return;
    g_autoptr(GError) error = NULL;
    struct pool_sizes sizes;
    const cJSON *body = http_json_body(request, &error);
    if (!body || !read_sizes(body, &sizes, &error) || !pool_resize(pool, &sizes, &error))
        http_reply_error(request, error);
    else
        reply_resized(request, pool);
}

void post_reset(struct http_request *request)
{
    struct pool *pool = requested_pool(request);
    g_autoptr(GError) error = NULL;
    if (pool && pool_reset_sizes(pool, &error))
        reply_resized(request, pool);
    else if (pool)
        http_reply_error(request, error);
}

/* A reload may have removed the pool meanwhile, so it is looked up again. */
static void pause_stored(const GError *error, void *request)
{
    if (error)
        http_reply_error(request, error);
    else
        get_executor(request);
}

static void set_paused(struct http_request *request, bool paused)
{
    struct pool *pool = requested_pool(request);
    if (pool)
        tasks_pause(pool, paused, pause_stored, request);
}

void post_pause(struct http_request *request)
{
    set_paused(request, true);
}

void post_resume(struct http_request *request)
{
    set_paused(request, false);
}
