/* The endpoint types, and what holds tasks up. */
#include "actuator/endpoints.h"

#include "base/units.h"
#include "task/core/task_type.h"

static const char *const hold_names[HOLD_COUNT] = {
    [HOLD_OTHER] = "other",     [HOLD_SUSPENDED] = "suspended", [HOLD_NONE] = "ready",
    [HOLD_TIME] = "time",       [HOLD_PARENTS] = "parents",     [HOLD_KEY] = "key",
    [HOLD_HANDLER] = "handler", [HOLD_LIMIT] = "limit"};

cJSON *actuator_describe_held(void)
{
    g_autoptr(GArray) backlog = engine_read_backlog();
    cJSON *list = cJSON_CreateArray();
    for (guint i = 0; i < backlog->len; i++) {
        const struct backlog_part *part = &g_array_index(backlog, struct backlog_part, i);
        if (part->hold == HOLD_NONE)
            continue;
        cJSON *json = json_append_object(list);
        json_add_text(json, "executor", part->executor);
        json_add_text(json, "type", part->type);
        json_add_text(json, "cause", hold_names[part->hold]);
        json_add_integer(json, "tasks", (int64_t)part->tasks);
    }
    return list;
}

static void add_limits(cJSON *json, const char *prefix, int concurrency, struct rate_limit rate)
{
    g_autofree char *concurrency_key = g_strconcat(prefix, "concurrency", NULL);
    g_autofree char *rate_key = g_strconcat(prefix, "rate-limit", NULL);
    g_autofree char *window = duration_format(rate.window_ms);
    g_autofree char *concurrency_text = concurrency ? g_strdup_printf("%d", concurrency) : NULL;
    g_autofree char *rate_text = rate.count ? g_strdup_printf("%d/%s", rate.count, window) : NULL;
    json_add_text(json, concurrency_key, concurrency_text);
    json_add_text(json, rate_key, rate_text);
}

struct type_listing {
    cJSON *types;
    GHashTable *unfinished; /* uint64_t[HOLD_COUNT], by the type's interned name */
};

static void add_type(const struct type_stats *stats, void *context)
{
    const struct type_listing *listing = context;
    const struct task_type *type = task_type_get(stats->name);
    const struct type_settings *settings = type->settings;
    cJSON *json = json_append_object(listing->types);
    json_add_text(json, "name", stats->name);
    json_add_text(json, "handler", type->handler);
    json_add_text(json, "executor", stats->executor);
    cJSON_AddBoolToObject(json, "known", stats->known || type->remote_executor);

    cJSON *limits = cJSON_AddObjectToObject(json, "limits");
    add_limits(limits, "", settings->concurrency, settings->rate_limit);
    add_limits(limits, "per-group.", settings->group_concurrency, settings->group_rate_limit);

    const uint64_t *counts = g_hash_table_lookup(listing->unfinished, stats->name);
    cJSON *unfinished = cJSON_AddObjectToObject(json, "unfinished");
    for (enum hold hold = 0; counts && hold < HOLD_COUNT; hold++)
        if (counts[hold])
            json_add_integer(unfinished, hold_names[hold], (int64_t)counts[hold]);
    for (enum task_state state = STATE_SUCCEEDED; state < STATE_COUNT; state++)
        json_add_integer(json_member(json, "finished"), state_name(state), (int64_t)stats->ended[state]);
}

void get_types(struct http_request *request)
{
    g_autoptr(GArray) backlog = engine_read_backlog();
    g_autoptr(GHashTable) unfinished = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    for (guint i = 0; i < backlog->len; i++) {
        const struct backlog_part *part = &g_array_index(backlog, struct backlog_part, i);
        uint64_t *counts = g_hash_table_lookup(unfinished, part->type);
        if (!counts)
            g_hash_table_insert(unfinished, (char *)part->type, counts = g_new0(uint64_t, HOLD_COUNT));
        counts[part->hold] += part->tasks;
    }
    cJSON *json = cJSON_CreateObject();
    engine_each_type(add_type, &(struct type_listing){cJSON_AddArrayToObject(json, "types"), unfinished});
    reply_json(request, 200, json);
}
