/* The endpoints that list what the daemon is made of: info, plugins, nodes and scheduledtasks. */
#include "actuator/endpoints.h"

#include <sys/utsname.h>
#include <unistd.h>

#include "base/id.h"
#include "runner/registry.h"
#include "schedule/schedule.h"
#include "task/cluster/cluster.h"

void get_info(struct http_request *request)
{
    const struct settings *settings = actuator_settings();
    g_autoptr(GHashTable) index = json_index_new();
    cJSON *json = cJSON_CreateObject();
    for (guint i = 0; i < settings->info->len; i++) {
        const struct setting *entry = &g_array_index(settings->info, struct setting, i);
        json_put_nested(index, json, entry->name, cJSON_CreateString(entry->value));
    }

    struct utsname system = {0};
    uname(&system);
    json_put_nested(index, json, "build.name", cJSON_CreateString("taskd"));
    json_put_nested(index, json, "build.version", cJSON_CreateString(TASKD_VERSION));
    json_put_nested(index, json, "os.name", cJSON_CreateString(system.sysname));
    json_put_nested(index, json, "os.version", cJSON_CreateString(system.release));
    json_put_nested(index, json, "os.arch", cJSON_CreateString(system.machine));
    json_put_nested(index, json, "process.pid", cJSON_CreateNumber(getpid()));
    json_put_nested(index, json, "process.parentPid", cJSON_CreateNumber(getppid()));
    json_put_nested(index, json, "process.owner", cJSON_CreateString(g_get_user_name()));
    json_put_nested(index, json, "process.cpus", cJSON_CreateNumber(settings->cores));
    reply_json(request, 200, json);
}

static void add_plugin(const struct plugin_status *plugin, void *plugins)
{
    cJSON *json = json_append_object(plugins);
    json_add_text(json, "name", plugin->name);
    json_add_text(json, "state", plugin->loaded ? "LOADED" : plugin->starting ? "STARTING" : "FAILED");
    json_add_text(json, "error", plugin->error);
    json_add_text(json, "hash", plugin->hash);
    json_add_texts(json, "handlers", plugin->handlers, -1);
    json_add_text(json, "path", plugin->path);
    /* A plugin that has never loaded has asked for nothing. */
    json_add_text(
        json, "isolation",
        isolation_words[plugin->isolation == ISOLATION_UNSET ? ISOLATION_WORKER : plugin->isolation]);
    json_add_instant(json, "loadedAt", plugin->loaded_at);
    json_add_integer(json, "hosts", plugin->hosts);
    json_add_integer(json, "hostRestarts", (int64_t)plugin->host_restarts);
}

void get_plugins(struct http_request *request)
{
    cJSON *json = cJSON_CreateObject();
    plugins_each(add_plugin, cJSON_AddArrayToObject(json, "plugins"));
    reply_json(request, 200, json);
}

struct reload_request {
    struct plugin_reload reload;
    struct http_request *request;
    cJSON *found;
};

static void add_if_reloaded(const struct plugin_status *plugin, void *context)
{
    struct reload_request *asked = context;
    if (g_str_equal(plugin->name, http_path_part(asked->request, 0)))
        add_plugin(plugin, asked->found);
}

static void on_plugin_reloaded(struct plugin_reload *reload, const GError *error)
{
    struct reload_request *asked = CONTAINER_OF(reload, struct reload_request, reload);
    if (error) {
        http_reply_error(asked->request, error);
        return;
    }
    asked->found = cJSON_CreateArray();
    plugins_each(add_if_reloaded, asked);
    cJSON *json = cJSON_DetachItemFromArray(asked->found, 0);
    cJSON_Delete(asked->found);
    reply_json(asked->request, 200, json);
}

static void abandon_reload(void *reload)
{
    plugins_abandon_reload(reload);
}

void post_plugin_reload(struct http_request *request)
{
    struct reload_request *asked = http_allocate(request, sizeof *asked);
    *asked = (struct reload_request){{.done = on_plugin_reloaded}, .request = request};
    g_autoptr(GError) error = NULL;
    if (http_begin_long_poll(request, abandon_reload, &asked->reload, &error))
        plugins_reload(http_path_part(asked->request, 0), &asked->reload);
    else
        http_reply_error(request, error);
}

static void add_node(const struct node_status *node, void *nodes)
{
    cJSON *json = json_append_object(nodes);
    json_add_text(json, "name", node->name);
    cJSON_AddBoolToObject(json, "self", node->self);
    cJSON_AddBoolToObject(json, "alive", node->alive);
    json_add_instant(json, "startedAt", node->started_at);
    json_add_instant(json, "seenAt", node->seen_at);
    json_add_integer(json, "running", (int64_t)node->running);
}

cJSON *actuator_describe_nodes(void)
{
    cJSON *nodes = cJSON_CreateArray();
    cluster_each_node(add_node, nodes);
    return nodes;
}

void get_nodes(struct http_request *request)
{
    struct store_status store;
    store_read_status(engine_store(), &store);
    cJSON *json = cJSON_CreateObject();
    json_add_text(json, "store", store.kind);
    cJSON *nodes = actuator_describe_nodes();
    cJSON_AddBoolToObject(json, "clustered", nodes->child != NULL);
    cJSON_AddItemToObject(json, "nodes", nodes);
    reply_json(request, 200, json);
}

/* Spring has only STARTED for a run that is unfinished, which would hide one that cannot start. */
static void add_last_execution(cJSON *json, const struct run_summary *run, const char *reason)
{
    char id[ID_TEXT_SIZE];
    json_add_instant(json, "time", run->scheduled_for);
    json_add_text(json, "status",
                  run->state == STATE_RUNNING     ? "STARTED"
                  : run->state == STATE_SUCCEEDED ? "SUCCESS"
                  : state_is_final(run->state)    ? "ERROR"
                                                  : "QUEUED");
    json_add_text(json, "task", id_format(run->id, id));
    json_add_text(json, "reason", state_is_final(run->state) ? NULL : reason);
    if (run->state > STATE_SUCCEEDED) {
        cJSON *exception = cJSON_AddObjectToObject(json, "exception");
        json_add_text(exception, "type", state_name(run->state));
        json_add_text(exception, "message", run->error);
    }
}

struct schedule_listing {
    struct schedule_request asked;
    struct http_request *request;
    cJSON *kinds;
};

static bool add_schedule(struct schedule_request *asked, const struct schedule_status *schedule)
{
    const struct definition *keys = schedule->definition;
    const struct schedule_state *state = &schedule->state;
    const char *kind = keys->expression ? "cron" : keys->fixed_rate_ms ? "fixedRate" : "fixedDelay";
    cJSON *json =
        json_append_object(json_member(CONTAINER_OF(asked, struct schedule_listing, asked)->kinds, kind));
    json_add_text(json_member(json, "runnable"), "target", keys->type);
    if (keys->expression) {
        json_add_text(json, "expression", keys->expression);
        json_add_text(json, "zone", keys->zone);
    } else {
        json_add_integer(json, "initialDelay", keys->initial_delay_ms);
        json_add_integer(json, "interval", MAX(keys->fixed_rate_ms, keys->fixed_delay_ms));
    }
    if (state->next_at)
        json_add_instant(json_member(json, "nextExecution"), "time", state->next_at);
    if (state->run_count)
        add_last_execution(json_member(json, "lastExecution"), state->runs, schedule->reason);
    json_add_instant(json, "lastSuccess", state->last_success_at);
    json_add_integer(json, "skipped", (int64_t)state->skipped);
    if (state->paused)
        cJSON_AddTrueToObject(json, "paused");
    return true;
}

static void reply_with_schedules(struct schedule_request *asked, UNUSED const struct schedule_reply *reply)
{
    const struct schedule_listing *listing = CONTAINER_OF(asked, struct schedule_listing, asked);
    reply_json(listing->request, 200, listing->kinds);
}

void get_scheduledtasks(struct http_request *request)
{
    static const char *const kinds[] = {"cron", "fixedDelay", "fixedRate", "custom"};
    struct schedule_listing *listing = http_allocate(request, sizeof *listing);
    *listing = (struct schedule_listing){
        {reply_with_schedules, .show = add_schedule}, request, cJSON_CreateObject()};
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
        cJSON_AddArrayToObject(listing->kinds, kinds[i]);
    schedules_list_configured(&listing->asked);
}
