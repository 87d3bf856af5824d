/*
 * Only what keeps taskd from accepting or running tasks brings health down. A refused reload, a failed plugin
 * or a paused executor shows in the details, since restarting the daemon or routing around it would cure none
 * of them.
 */
#include "actuator/endpoints.h"

#include <string.h>

#include "runner/registry.h"
#include "task/cluster/cluster.h"
#include "task/core/task_type.h"

/* The later, the worse. */
enum status { UP, OUT_OF_SERVICE, DOWN };
static const char *const status_names[] = {"UP", "OUT_OF_SERVICE", "DOWN"};

enum group { LIVENESS = 1, READINESS = 2, EVERY_GROUP = 0 };
static const char *const group_names[] = {"liveness", "readiness", NULL};

static enum status check_store(void)
{
    struct store_status store;
    store_read_status(engine_store(), &store);
    return store.problem || store.outage ? DOWN : UP;
}

static enum status check_readiness(void)
{
    return engine_is_stopping() ? OUT_OF_SERVICE : UP;
}

static enum status check_upkeep(void)
{
    return cluster_problem() ? DOWN : UP;
}

static void describe_upkeep(cJSON *details)
{
    json_add_text(details, "error", cluster_problem());
}

static void describe_store(cJSON *details)
{
    struct store_status store;
    store_read_status(engine_store(), &store);
    json_add_text(details, "kind", store.kind);
    json_add_text(details, "error", store.problem ?: store.outage);
    json_add_integer(details, "sizeBytes", store.size_bytes);
    json_add_integer(details, "finishedTasks", (int64_t)store.finished);
    cJSON *nodes = actuator_describe_nodes();
    if (nodes->child)
        cJSON_AddItemToObject(details, "nodes", nodes);
    else
        cJSON_Delete(nodes);
}

static void describe_config(cJSON *details)
{
    const GPtrArray *pending = actuator_daemon->config()->pending;
    json_add_text(details, "refusedReload", actuator_daemon->reload_problem());
    if (pending->len)
        json_add_texts(details, "pendingRestart", (const char *const *)pending->pdata, pending->len);
}

static void describe_plugin(const struct plugin_status *plugin, void *details)
{
    if (plugin->loaded)
        cJSON_AddItemToArray(json_member(details, "loaded"), cJSON_CreateString(plugin->name));
    if (plugin->error)
        json_add_text(json_member(details, "failed"), plugin->name, plugin->error);
}

static void describe_gone_type(const struct type_stats *type, void *details)
{
    if (type->stranded)
        json_add_integer(json_member(details, "goneTypes"), type->name, (int64_t)type->stranded);
}

static void describe_plugins(cJSON *details)
{
    cJSON_AddArrayToObject(details, "loaded");
    plugins_each(describe_plugin, details);
    engine_each_type(describe_gone_type, details);
    /* The handler of a type that a cluster knows may well live on other nodes only. */
    const GPtrArray *types = actuator_settings()->types;
    for (guint i = 0; i < types->len; i++) {
        const struct type_settings *type = types->pdata[i];
        if (!plugins_offer(type->handler) && !task_type_get(type->name)->remote_executor)
            json_add_text(json_member(details, "missingHandlers"), type->name, type->handler);
    }
}

static void describe_executors(cJSON *details)
{
    const GPtrArray *pools = pools_all();
    for (guint i = 0; i < pools->len; i++) {
        const struct pool *pool = pools->pdata[i];
        json_add_text(details, pool->name, pool->retired ? "draining" : pool->paused ? "paused" : "running");
    }
}

static const struct component {
    const char *name;
    enum status (*check)(void); /* NULL: up, as long as the loop answers */
    void (*describe)(cJSON *details);
    unsigned groups;
} components[] = {
    {"config", NULL, describe_config, 0},
    {"executors", NULL, describe_executors, 0},
    {"livenessState", NULL, NULL, LIVENESS},
    {"ping", NULL, NULL, 0},
    {"plugins", NULL, describe_plugins, 0},
    {"readinessState", check_readiness, NULL, READINESS},
    {"store", check_store, describe_store, READINESS},
    {"upkeep", check_upkeep, describe_upkeep, 0},
};

static enum status component_status(const struct component *component)
{
    return component->check ? component->check() : UP;
}

static enum status group_status(unsigned group)
{
    enum status worst = UP;
    for (size_t i = 0; i < G_N_ELEMENTS(components); i++) {
        enum status status = (components[i].groups & group) == group ? component_status(&components[i]) : UP;
        worst = MAX(worst, status);
    }
    return worst;
}

static cJSON *status_json(enum status status)
{
    cJSON *json = cJSON_CreateObject();
    json_add_text(json, "status", status_names[status]);
    return json;
}

/* The command line learns of pending keys here, so no setting hides them from it. */
static bool shows(const struct http_request *request, enum disclosure disclosure)
{
    return http_caller(request)->is_private || actuator_discloses(request, disclosure);
}

static cJSON *component_json(const struct http_request *request, const struct component *component)
{
    cJSON *json = status_json(component_status(component));
    if (component->describe && shows(request, actuator_settings()->management.health_details)) {
        cJSON *details = cJSON_AddObjectToObject(json, "details");
        component->describe(details);
        if (!details->child)
            cJSON_DeleteItemFromObjectCaseSensitive(json, "details");
    }
    return json;
}

static bool shows_components(const struct http_request *request)
{
    return shows(request, actuator_settings()->management.health_components);
}

static void reply_health(struct http_request *request, enum status status, cJSON *json)
{
    reply_json(request, status == UP ? 200 : 503, json);
}

void get_health(struct http_request *request)
{
    enum status status = group_status(EVERY_GROUP);
    cJSON *json = status_json(status);
    if (shows_components(request)) {
        bool is_v2 = strcmp(reply_media(request), MEDIA_V2) == 0;
        cJSON *parts = cJSON_AddObjectToObject(json, is_v2 ? "details" : "components");
        for (size_t i = 0; i < G_N_ELEMENTS(components); i++)
            cJSON_AddItemToObject(parts, components[i].name, component_json(request, &components[i]));
    }
    if (http_caller_is(request, FOR_VISITORS))
        json_add_texts(json, "groups", group_names, -1);
    reply_health(request, status, json);
}

void get_health_part(struct http_request *request)
{
    const char *name = http_path_part(request, 0);
    for (unsigned i = 0; group_names[i]; i++) {
        if (strcmp(name, group_names[i]) == 0) {
            enum status status = group_status(1U << i);
            reply_health(request, status, status_json(status));
            return;
        }
    }
    for (size_t i = 0; i < G_N_ELEMENTS(components) && shows_components(request); i++) {
        if (strcmp(name, components[i].name) == 0) {
            reply_health(request, component_status(&components[i]), component_json(request, &components[i]));
            return;
        }
    }
    http_reply_empty(request, 404);
}
