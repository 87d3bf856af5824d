/* The table of endpoints, which of them are exposed, and the three that concern the daemon as a whole. */
#include "actuator/endpoints.h"

#include <string.h>

#define DEFAULT_BASE_PATH "/actuator"
#define SHUTDOWN_DELAY_US 500000

struct operation {
    const char *endpoint; /* the id that exposure and access go by; NULL for the links page */
    const char *link;     /* its name on the links page, or NULL */
    void (*handle)(struct http_request *);
};

const struct actuator_daemon *actuator_daemon;

const struct settings *actuator_settings(void)
{
    return actuator_daemon->config()->settings;
}

bool actuator_discloses(const struct http_request *request, enum disclosure disclosure)
{
    return disclosure != SHOW_NEVER &&
           http_caller_is(request, disclosure == SHOW_ALWAYS ? FOR_VISITORS : FOR_READERS);
}

static void write_report(struct async_work *async)
{
    struct report *report = CONTAINER_OF(async, struct report, async);
    report->output = report->write(report);
    config_unref(report->config);
}

static void send_report(struct async_work *async)
{
    struct report *report = CONTAINER_OF(async, struct report, async);
    if (report->output)
        http_reply_string(report->request, 200, report->media, report->output);
    else
        http_reply_empty(report->request, 404);
}

void reply_report(struct http_request *request, struct report report)
{
    static struct work_queue queue = WORK_QUEUE("taskd-report", 2);
    report.config = config_ref(actuator_daemon->config());
    report.media = reply_media(request);
    report.request = request;
    report.async = (struct async_work){.work = write_report, .done = send_report};
    struct report *kept = memcpy(http_allocate(request, sizeof report), &report, sizeof report);
    work_queue_add(&queue, &kept->async);
}

static void post_refresh(struct http_request *request)
{
    actuator_daemon->reload(request);
}

void actuator_reloaded(void *request, const GError *error)
{
    const GPtrArray *changed = actuator_daemon->config()->changed;
    if (error)
        http_reply_error(request, error);
    else
        reply_json(request, 200, json_texts((const char *const *)changed->pdata, changed->len));
}

static void shut_down(struct timer *timer UNUSED)
{
    actuator_daemon->shut_down();
}

static struct timer shutdown_timer = {.fire = shut_down};

static void post_shutdown(struct http_request *request)
{
    /* Asking twice must not act as a second signal, which ends the grace period. */
    static bool asked;
    if (!asked)
        timer_start(&shutdown_timer, SHUTDOWN_DELAY_US);
    asked = true;
    cJSON *json = cJSON_CreateObject();
    json_add_text(json, "message", "Shutting down, bye...");
    reply_json(request, 200, json);
}

static void dispatch(struct http_request *request)
{
    const struct route *route = http_route(request);
    const struct operation *operation = route->data;
    if (reply_media(request))
        operation->handle(request);
    else
        http_reply_problem(request, 406, "The Accept header allows none of: %s.", route->media);
}

static void get_links(struct http_request *request);

static const struct route_option tag_option[] = {
    {"tag", OPTION_TEXT, "Counts only the series with this KEY:VALUE.", .repeatable = true}, {0}};
static const struct route_option pattern_option[] = {
    {.name = "pattern", .kind = OPTION_TEXT, .summary = "A regular expression that keys must contain."}, {0}};

#define ROUTE(verb, where, who, id, link_name, function, types, ...)                        \
    {                                                                                       \
        .method = verb, .path = where, .audience = who, .handle = dispatch, .media = types, \
        .data = &(const struct operation){id, link_name, function}, .summary = __VA_ARGS__  \
    }
#define GET(where, who, id, link_name, function, ...) \
    ROUTE("GET", where, who, id, link_name, function, MEDIA_ACTUATOR, __VA_ARGS__)
#define POST(where, id, link_name, function, ...) \
    ROUTE("POST", where, FOR_ADMINS, id, link_name, function, MEDIA_ACTUATOR, __VA_ARGS__)

static const struct route routes[] = {
    GET("", FOR_MONITORS, NULL, "self", get_links, "Links to the exposed endpoints.", .statuses = "200 406",
        .schema = "Links"),
    GET("/health", FOR_ANYONE, "health", "health", get_health, "Whether taskd can do its work.",
        .statuses = "200 406 503", .schema = "Health"),
    GET("/health/{path}", FOR_ANYONE, "health", "health-path", get_health_part,
        "The group liveness or readiness, or one component.", .statuses = "200 404 406 503",
        .schema = "Health"),
    GET("/info", FOR_MONITORS, "info", "info", get_info, "The version, the process and the info.* keys.",
        .statuses = "200 406"),
    GET("/metrics", FOR_MONITORS, "metrics", "metrics", get_metrics,
        "The names of the meters, and every executor's values.", .statuses = "200 406", .schema = "Meters"),
    GET("/metrics/{requiredMetricName}", FOR_MONITORS, "metrics", "metrics-requiredMetricName", get_metric,
        "One meter, summed over the series that match.", .options = tag_option, .statuses = "200 400 404 406",
        .schema = "Meter"),
    ROUTE("GET", "/prometheus", FOR_MONITORS, "prometheus", "prometheus", get_prometheus,
          MEDIA_PROMETHEUS " " MEDIA_OPENMETRICS, "Every meter, for Prometheus.", .statuses = "200 406"),
    GET("/env", FOR_READERS, "env", "env", get_env, "The sources of the configuration, strongest first.",
        .options = pattern_option, .statuses = "200 400 406"),
    GET("/env/{toMatch}", FOR_READERS, "env", "env-toMatch", get_env_key, "Where one key is set.",
        .statuses = "200 404 406"),
    GET("/configprops", FOR_READERS, "configprops", "configprops", get_configprops,
        "The settings in force, with their origins.", .statuses = "200 406"),
    GET("/configprops/{prefix}", FOR_READERS, "configprops", "configprops-prefix", get_configprops,
        "The groups of settings whose prefix starts this way.", .statuses = "200 404 406"),
    GET("/loggers", FOR_READERS, "loggers", "loggers", get_loggers, "Every logger's level.",
        .statuses = "200 406"),
    GET("/loggers/{name}", FOR_READERS, "loggers", "loggers-name", get_logger, "One logger's level.",
        .statuses = "200 404 406", .schema = "Logger"),
    POST("/loggers/{name}", "loggers", NULL, post_logger, "Sets a logger's level, or lets it inherit again.",
         .body = BODY_JSON, .body_schema = "LoggerChange", .statuses = "204 400 406 415"),
    ROUTE("GET", "/threaddump", FOR_READERS, "threaddump", "threaddump", get_threaddump,
          MEDIA_ACTUATOR " " MEDIA_TEXT, "Each pool thread, its task and for how long.",
          .statuses = "200 406"),
    GET("/scheduledtasks", FOR_READERS, "scheduledtasks", "scheduledtasks", get_scheduledtasks,
        "The schedules, with their last and next runs.", .statuses = "200 406"),
    POST("/refresh", "refresh", "refresh", post_refresh, "Reloads the configuration; gives the changed keys.",
         .statuses = "200 400 406 503", .schema = "ChangedKeys"),
    POST("/shutdown", "shutdown", "shutdown", post_shutdown, "Stops gracefully, as SIGTERM does.",
         .statuses = "200 406"),
    GET("/executors", FOR_READERS, "executors", "executors", get_executors,
        "Every executor's settings, counts, timings and advice.", .statuses = "200 406",
        .schema = "Executors"),
    GET("/executors/{name}", FOR_READERS, "executors", "executors-name", get_executor, "One executor.",
        .statuses = "200 404 406", .schema = "Executor"),
    POST("/executors/{name}", "executors", NULL, post_executor, "Resizes an executor in one step.",
         .body = BODY_JSON, .body_schema = "ExecutorSizes", .statuses = "200 400 404 406 409",
         .schema = "Executor"),
    POST("/executors/{name}/reset", "executors", NULL, post_reset, "Goes back to the configured sizes.",
         .statuses = "200 400 404 406 409", .schema = "Executor"),
    POST("/executors/{name}/pause", "executors", NULL, post_pause, "Queues tasks and starts none.",
         .statuses = "200 404 406 503", .schema = "Executor"),
    POST("/executors/{name}/resume", "executors", NULL, post_resume, "Starts tasks again.",
         .statuses = "200 404 406 503", .schema = "Executor"),
    GET("/types", FOR_READERS, "types", "types", get_types, "Every type's limits and counts.",
        .statuses = "200 406", .schema = "Types"),
    GET("/plugins", FOR_READERS, "plugins", "plugins", get_plugins, "The plugins, their handlers and errors.",
        .statuses = "200 406", .schema = "Plugins"),
    POST("/plugins/{name}/reload", "plugins", NULL, post_plugin_reload,
         "Replaces a plugin with a new start of it; gives the verdict.",
         .statuses = "200 400 404 406 429 503", .schema = "Plugin"),
    GET("/nodes", FOR_READERS, "nodes", "nodes", get_nodes, "The store, and the nodes that share it.",
        .statuses = "200 406", .schema = "Nodes"),
};

/* Spring compares ids without case, dashes or dots. */
static bool names_endpoint(const char *text, const char *id)
{
    for (; *text; text++)
        if (g_ascii_isalnum(*text) && g_ascii_tolower(*text) != *id++)
            return false;
    return !*id;
}

static bool lists_endpoint(char *const *list, const char *id)
{
    for (; list && *list; list++)
        if (strcmp(*list, "*") == 0 || names_endpoint(*list, id))
            return true;
    return false;
}

static bool is_exposed(const struct route *route)
{
    const struct settings *settings = actuator_settings();
    const struct management_settings *management = &settings->management;
    const char *id = ((const struct operation *)route->data)->endpoint;
    if (!id)
        return management->base_path[0];
    if (!lists_endpoint(management->include, id) || lists_endpoint(management->exclude, id))
        return false;
    bool only_reads = strcmp(route->method, "GET") == 0;
    return settings_endpoint_access(settings, id) >=
           (only_reads ? ENDPOINT_READ_ONLY : ENDPOINT_UNRESTRICTED);
}

static void get_links(struct http_request *request)
{
    g_autofree char *base = http_base_url(request);
    cJSON *json = cJSON_CreateObject();
    cJSON *links = cJSON_AddObjectToObject(json, "_links");
    for (const struct route *route = routes; route < routes + G_N_ELEMENTS(routes); route++) {
        const struct operation *operation = route->data;
        if (!operation->link || !is_exposed(route))
            continue;
        const char *path = operation->handle == get_health_part ? "/health/{*path}" : route->path;
        g_autofree char *href = g_strconcat(base, http_prefix(request), path, NULL);
        cJSON *link = cJSON_AddObjectToObject(links, operation->link);
        json_add_text(link, "href", href);
        cJSON_AddBoolToObject(link, "templated", strchr(path, '{') != NULL);
    }
    reply_json(request, 200, json);
}

static struct route_table table = {
    .name = "actuator",
    .routes = routes,
    .count = G_N_ELEMENTS(routes),
    .private_prefix = DEFAULT_BASE_PATH,
    .is_exposed = is_exposed,
    .ignores_unknown_options = true,
    .has_empty_404s = true,
    .schemas = actuator_schemas,
};

void actuator_start(const struct actuator_daemon *calls)
{
    actuator_daemon = calls;
    actuator_configure();
    http_add_routes(&table);
}

void actuator_configure(void)
{
    table.prefix = actuator_settings()->management.base_path;
    admin_configure();
}

void actuator_stop(void)
{
    admin_stop();
    timer_stop(&shutdown_timer);
}
