/* The routes under /schedules. */
#include "schedule/schedule.h"

#include "api/handlers.h"
#include "api/options.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "http/router.h"
#include "model/json.h"
#include "schedule/timing.h"

/* A page ends early once it is this long, since payloads may be large. */
#define PAGE_BYTES (4 << 20)

/* It lives as long as its request. */
struct schedule_call {
    struct schedule_request asked;
    struct http_request *request;
    GString *text;
    uint32_t limit;
    uint32_t count;
    char *last_name;
    bool has_more;
    bool with_runs;
    int64_t from, to;
};

static const char *name_of(const struct http_request *request)
{
    return http_path_part(request, 0);
}

static void write_text(GString *out, const char *name, const char *text)
{
    g_string_append_printf(out, ",\"%s\":", name);
    json_write_string(out, text, strlen(text));
}

static void write_payload(GString *out, GBytes *payload)
{
    size_t size;
    const char *data = g_bytes_get_data(payload, &size) ?: "";
    bool is_text = g_utf8_validate_len(data, size, NULL);
    g_autofree char *text = is_text ? g_strndup(data, size) : g_base64_encode((const guchar *)data, size);
    write_text(out, is_text ? "payload" : "payloadBase64", text);
}

static void write_instant(GString *out, const char *name, int64_t instant)
{
    char text[INSTANT_TEXT_SIZE];
    if (instant)
        g_string_append_printf(out, ",\"%s\":\"%s\"", name, instant_format(instant, text));
    else
        g_string_append_printf(out, ",\"%s\":null", name);
}

static void write_run(GString *out, const struct run_summary *run, const char *reason)
{
    char id[ID_TEXT_SIZE];
    g_string_append_printf(out, "{\"id\":\"%s\",\"state\":\"%s\"", id_format(run->id, id),
                           state_name(run->state));
    if (run->scheduled_for)
        write_instant(out, "scheduledFor", run->scheduled_for);
    if (state_is_final(run->state))
        write_instant(out, "finishedAt", run->finished_at);
    else if (reason)
        write_text(out, "reason", reason);
    if (state_is_final(run->state) && run->duration_ms)
        g_string_append_printf(out, ",\"durationMs\":%" G_GINT64_FORMAT, run->duration_ms);
    if (run->error)
        write_text(out, "error", run->error);
    g_string_append_c(out, '}');
}

static void write_schedule(const struct schedule_call *call, const struct schedule_status *status,
                           bool with_runs)
{
    const struct schedule_state *state = &status->state;
    GString *out = call->text;
    object_write_json(out, definition_fields, status->definition);
    write_text(out, "name", status->name);
    if (http_caller_is(call->request, FOR_SUBMITTERS))
        write_payload(out, status->definition->payload);
    g_string_append_printf(out, ",\"source\":\"%s\",\"paused\":%s,\"skipped\":%" G_GUINT64_FORMAT,
                           state->configured ? "config" : "api", state->paused ? "true" : "false",
                           state->skipped);
    write_instant(out, "nextAt", state->next_at);
    write_instant(out, "lastSuccessAt", state->last_success_at);
    write_instant(out, "lastFailureAt", state->last_failure_at);
    if (status->problem)
        write_text(out, "problem", status->problem);
    g_string_append(out, state->run_count ? ",\"last\":" : ",\"last\":null");
    if (state->run_count)
        write_run(out, state->runs, status->reason);
    g_string_append(out, with_runs ? ",\"runs\":[" : "");
    for (unsigned i = 0; with_runs && i < state->run_count; i++)
        write_run(g_string_append(out, i ? "," : ""), &state->runs[i], status->reason);
    g_string_append(out, with_runs ? "]}" : "}");
}

static struct schedule_call *call_of(struct schedule_request *asked)
{
    return CONTAINER_OF(asked, struct schedule_call, asked);
}

static bool show_one(struct schedule_request *asked, const struct schedule_status *status)
{
    write_schedule(call_of(asked), status, true);
    return true;
}

static void reply(struct schedule_request *asked, const struct schedule_reply *given)
{
    struct schedule_call *call = call_of(asked);
    g_autoptr(GString) text = call->text;
    if (given->error) {
        http_reply_error(call->request, given->error);
    } else if (given->record) {
        api_add_location(call->request, "/tasks/", given->record->id);
        record_write_json(text, given->record, false);
        http_reply_string(call->request, 202, MEDIA_JSON, g_steal_pointer(&text));
    } else if (text->len) {
        http_reply_string(call->request, given->created ? 201 : 200, MEDIA_JSON, g_steal_pointer(&text));
    } else {
        http_reply_empty(call->request, 204);
    }
}

static struct schedule_call *call_new(struct http_request *request,
                                      bool (*show)(struct schedule_request *, const struct schedule_status *))
{
    struct schedule_call *call = http_allocate(request, sizeof *call);
    call->asked = (struct schedule_request){reply, show, http_caller(request)->token,
                                            !http_caller_is(request, FOR_READERS)};
    call->request = request;
    call->text = g_string_new(NULL);
    return call;
}

static void get_schedule(struct http_request *request)
{
    schedules_get(name_of(request), &call_new(request, show_one)->asked);
}

static bool show_listed(struct schedule_request *asked, const struct schedule_status *status)
{
    struct schedule_call *call = call_of(asked);
    call->has_more = call->count == call->limit || call->text->len > PAGE_BYTES;
    if (call->has_more)
        return false;
    g_string_append(call->text, call->count++ ? "," : "");
    write_schedule(call, status, call->with_runs);
    g_free(call->last_name);
    call->last_name = g_strdup(status->name);
    return true;
}

static void reply_with_page(struct schedule_request *asked, const struct schedule_reply *given)
{
    struct schedule_call *call = call_of(asked);
    g_autofree char *last_name = call->last_name;
    g_string_append(call->text, call->has_more ? "]" : "],\"next\":null");
    if (call->has_more)
        write_text(call->text, "next", last_name);
    g_string_append_c(call->text, '}');
    reply(asked, given);
}

static bool read_option(const struct http_request *request, const struct field *field, void *object,
                        GError **error)
{
    const char *value = http_option(request, field->option);
    return !value ||
           (options_check_filled(field->option, value, error) && field_parse(field, value, object, error));
}

static void list_schedules(struct http_request *request)
{
    g_autoptr(GError) error = NULL;
    const char *given = http_option(request, "limit");
    uint32_t limit = LISTING_MAX;
    bool with_runs = false;
    if (!options_read_positive("limit", given && *given ? given : NULL, &limit, &error) ||
        !read_option(request, &(struct field){0, sizeof with_runs, FIELD_FLAG, .option = "runs"}, &with_runs,
                     &error)) {
        http_reply_error(request, error);
        return;
    }
    struct schedule_call *call = call_new(request, show_listed);
    call->asked.replied = reply_with_page;
    call->with_runs = with_runs;
    call->limit = MIN(limit, LISTING_MAX);
    g_string_append(call->text, "{\"schedules\":[");
    schedules_list(http_option(request, "cursor"), call->limit + 1, &call->asked);
}

static bool read_instant(const struct http_request *request, const char *option, int64_t *instant,
                         GError **error)
{
    return read_option(request, &(struct field){0, sizeof *instant, FIELD_INSTANT, .option = option}, instant,
                       error) &&
           (*instant > 0 || !http_option(request, option) ||
            error_set(error, ERROR_INVALID, "%s: give a time after the start of 1970", option));
}

static bool read_definition(const struct http_request *request, struct definition *definition, GError **error)
{
    FOR_FIELDS (field, definition_fields)
        if (field->option && !read_option(request, field, definition, error))
            return false;
    const struct record run = {
        .type = definition->type, .executor = definition->executor, .timeout_ms = definition->timeout_ms};
    return api_check_submission(request, &run, !run.timeout_ms && http_option(request, "timeout"), error);
}

static void put_schedule(struct http_request *request)
{
    struct definition definition = {0};
    g_autoptr(GError) error = NULL;
    if (!read_definition(request, &definition, &error)) {
        http_reply_error(request, error);
        return;
    }
    g_autoptr(GBytes) payload = definition.payload = http_take_body(request);
    schedules_put(name_of(request), &definition, &call_new(request, show_one)->asked);
}

static void delete_schedule(struct http_request *request)
{
    schedules_delete(name_of(request), &call_new(request, NULL)->asked);
}

static void pause_schedule(struct http_request *request)
{
    schedules_pause(name_of(request), true, &call_new(request, show_one)->asked);
}

static void resume_schedule(struct http_request *request)
{
    schedules_pause(name_of(request), false, &call_new(request, show_one)->asked);
}

static void run_schedule(struct http_request *request)
{
    int64_t scheduled_for = 0;
    g_autoptr(GError) error = NULL;
    if (read_instant(request, "for", &scheduled_for, &error))
        schedules_run(name_of(request), scheduled_for, &call_new(request, NULL)->asked);
    else
        http_reply_error(request, error);
}

static bool show_times(struct schedule_request *asked, const struct schedule_status *status)
{
    struct schedule_call *call = call_of(asked);
    char text[INSTANT_TEXT_SIZE];
    int64_t time = call->from - 1;
    g_string_append(call->text, "{\"times\":[");
    while ((time = timing_following(&status->state, status->definition, time)) && time <= call->to &&
           call->count < LISTING_MAX)
        g_string_append_printf(call->text, "%s\"%s\"", call->count++ ? "," : "", instant_format(time, text));
    g_string_append_c(call->text, ']');
    write_instant(call->text, "next", time <= call->to ? time : 0);
    g_string_append_c(call->text, '}');
    return true;
}

static void list_times(struct http_request *request)
{
    int64_t from = 0, to = 0;
    g_autoptr(GError) error = NULL;
    if (read_instant(request, "from", &from, &error) && read_instant(request, "to", &to, &error) && to < from)
        error_set(&error, ERROR_INVALID, "\"to\" is before \"from\"; swap them");
    if (error) {
        http_reply_error(request, error);
        return;
    }
    struct schedule_call *call = call_new(request, show_times);
    call->from = from;
    call->to = to;
    schedules_get(name_of(request), &call->asked);
}

static struct route_option put_options[ROUTE_OPTIONS_MAX + 1];
static const struct route_option page_options[] = {
    {"limit", OPTION_INTEGER, .summary = "The most schedules on this page, up to 1000"},
    {"cursor", .summary = "The `next` of the page before"},
    {"runs", .summary = "`true` adds each schedule's latest runs"},
    {0},
};
static const struct route_option run_options[] = {
    {"for", OPTION_INSTANT, .summary = "The time that the run stands for (default: now)"},
    {0},
};
static const struct route_option span_options[] = {
    {"from", OPTION_INSTANT, "The start of the span, or the `next` of the page before", .required = true},
    {"to", OPTION_INSTANT, "Its end, which is part of it", .required = true},
    {0},
};

static const struct route routes[] = {
    {"GET", "/schedules", FOR_FOLLOWERS, list_schedules, "List schedules, by name", page_options,
     .statuses = "200", .schema = "Schedules"},
    {"GET", "/schedules/{name}", FOR_FOLLOWERS, get_schedule, "A schedule and its latest runs",
     .statuses = "200", .schema = "Schedule"},
    {"PUT", "/schedules/{name}", FOR_APPS, put_schedule, "Make or change a schedule; the body is its payload",
     put_options, BODY_PAYLOAD, "200 201 409 429", .schema = "Schedule"},
    {"DELETE", "/schedules/{name}", FOR_APPS, delete_schedule, "Delete a schedule", .statuses = "204 409"},
    {"POST", "/schedules/{name}/run", FOR_APPS, run_schedule, "Make a run now", run_options,
     .statuses = "202 409 429", .schema = "Task"},
    {"POST", "/schedules/{name}/pause", FOR_APPS, pause_schedule,
     "Drop a schedule's times until it is resumed", .statuses = "200 409", .schema = "Schedule"},
    {"POST", "/schedules/{name}/resume", FOR_APPS, resume_schedule, "Go on with the schedule's next time",
     .statuses = "200 409", .schema = "Schedule"},
    {"GET", "/schedules/{name}/times", FOR_FOLLOWERS, list_times,
     "The schedule's times in a span, past or future", span_options, .statuses = "200", .schema = "Times"},
};

struct route_table schedule_routes = {.name = "schedules", .routes = routes, .count = G_N_ELEMENTS(routes)};

__attribute__((constructor)) static void list_put_options(void)
{
    size_t count = 0;
    FOR_FIELDS (field, definition_fields)
        if (field->option)
            put_options[count++] = option_of_field(field);
}
