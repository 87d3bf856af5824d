#include "ui/ui.h"

#include <string.h>

#include "base/clock.h"
#include "base/embed.h"
#include "http/request.h"
#include "task/service/service.h"

#define MEDIA_HTML "text/html; charset=utf-8"
#define MEDIA_CSS "text/css; charset=utf-8"
#define MEDIA_SCRIPT "text/javascript; charset=utf-8"
#define MEDIA_SVG "image/svg+xml"

/* Trusted Types make the browser refuse every call that would parse text as markup or code. */
#define POLICY                                                                                      \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " \
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "                                 \
    "require-trusted-types-for 'script'; trusted-types 'none'"

/* clang-format off */
#define FILES(X) \
    X(index, html, MEDIA_HTML) \
    X(style, css, MEDIA_CSS) \
    X(pages, css, MEDIA_CSS) \
    X(icon, svg, MEDIA_SVG) \
    X(actions, js, MEDIA_SCRIPT) \
    X(api, js, MEDIA_SCRIPT) \
    X(chart, js, MEDIA_SCRIPT) \
    X(content, js, MEDIA_SCRIPT) \
    X(dialogs, js, MEDIA_SCRIPT) \
    X(dom, js, MEDIA_SCRIPT) \
    X(executors, js, MEDIA_SCRIPT) \
    X(failures, js, MEDIA_SCRIPT) \
    X(filters, js, MEDIA_SCRIPT) \
    X(format, js, MEDIA_SCRIPT) \
    X(live, js, MEDIA_SCRIPT) \
    X(main, js, MEDIA_SCRIPT) \
    X(pager, js, MEDIA_SCRIPT) \
    X(plugins, js, MEDIA_SCRIPT) \
    X(schedules, js, MEDIA_SCRIPT) \
    X(sizing, js, MEDIA_SCRIPT) \
    X(system, js, MEDIA_SCRIPT) \
    X(task, js, MEDIA_SCRIPT) \
    X(tasks, js, MEDIA_SCRIPT) \
    X(timeline, js, MEDIA_SCRIPT) \
    X(types, js, MEDIA_SCRIPT) \
    X(widgets, js, MEDIA_SCRIPT)
/* clang-format on */

#define EMBED(stem, suffix, media) EMBED_FILE(ui_file_##stem, "src/ui/web/" #stem "." #suffix);
FILES(EMBED)

#define AS_FILE(stem, suffix, media) {#stem "." #suffix, media, ui_file_##stem},
static const struct file {
    const char *name, *media, *text;
} files[] = {FILES(AS_FILE)};

static void reply_file(struct http_request *request, const char *name)
{
    for (const struct file *file = files; file < files + G_N_ELEMENTS(files); file++) {
        if (strcmp(file->name, name) == 0) {
            http_add_header(request, "Content-Security-Policy", POLICY);
            http_reply(request, 200, file->media, file->text, strlen(file->text));
            return;
        }
    }
    http_reply_problem(request, 404, "The dashboard has no such file; its page is at /.");
}

static void get_page(struct http_request *request)
{
    reply_file(request, "index.html");
}

static void get_file(struct http_request *request)
{
    reply_file(request, http_path_part(request, 0));
}

static void get_session(struct http_request *request)
{
    bool reads = http_caller_is(request, FOR_READERS);
    cJSON *json = cJSON_CreateObject();
    cJSON_AddBoolToObject(json, "reads", reads);
    cJSON_AddBoolToObject(json, "admin", http_caller_is(request, FOR_ADMINS));
    if (http_caller(request)->token)
        cJSON_AddStringToObject(json, "token", http_caller(request)->token);
    if (reads) {
        char now[INSTANT_TEXT_SIZE];
        cJSON_AddStringToObject(json, "time", instant_format(clock_wall_ms(), now));
        cJSON_AddStringToObject(json, "basePath", engine_settings()->management.base_path);
        cJSON_AddStringToObject(json, "version", TASKD_VERSION);
    }
    http_reply_json(request, 200, MEDIA_JSON, json);
}

static const struct route routes[] = {
    {"GET", "/", FOR_VISITORS, get_page, "The dashboard", .statuses = "200", .media = "text/html"},
    {"GET", "/ui/session", FOR_VISITORS, get_session,
     "What the caller may do and, for a reader, where the Actuator is", .statuses = "200"},
    {"GET", "/ui/{file}", FOR_VISITORS, get_file, "A file of the dashboard", .statuses = "200 404",
     .media = "text/html text/css text/javascript " MEDIA_SVG},
};

static const struct route_table table = {
    .name = "dashboard", .routes = routes, .count = G_N_ELEMENTS(routes), .ignores_unknown_options = true};

void ui_start(void)
{
    http_add_routes(&table);
}
