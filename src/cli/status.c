/* `taskd status` gathers the daemon's answers into one object, and lays that out. */

#include <signal.h>
#include <unistd.h>

#include "base/error.h"
#include "base/units.h"
#include "cli/subject.h"

#define UNLIMITED INT32_MAX
#define INDENT 2

static void put_heading(page *out, enum style style, const char *what, const char *name)
{
    page_end_line(out);
    page_paragraph(out, 0, style, "%s%s:", what, name);
}

static void put_lines(page *out, const char *text)
{
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (char **line = lines; *line; line++)
        if (**line)
            page_paragraph(out, INDENT, STYLE_PLAIN, "%s", *line);
}

static void put_items(page *out, enum style style, const cJSON *texts)
{
    const cJSON *text;
    cJSON_ArrayForEach (text, texts)
        page_paragraph(out, INDENT, style, "%s", field_text(text, ""));
}

static void put_summary(page *out, const cJSON *status, int64_t now)
{
    const char *health = field_text(status, "health.status");
    const cJSON *store = field(status, "health.components.store.details");
    page_put(out, STYLE_STRONG, "Health      ");
    page_put(out, g_str_equal(health, "UP") ? STYLE_GOOD : STYLE_BAD, "%s", health);
    page_put(out, STYLE_PLAIN, ", started %s", brief_distance(field_instant(status, "startedAt"), now).text);
    if (store) {
        g_autofree char *size =
            g_format_size_full((guint64)field_number(store, "sizeBytes"), G_FORMAT_SIZE_IEC_UNITS);
        page_put(out, STYLE_PLAIN, "; %s store of %s", field_text(store, "kind"), size);
    }
    page_end_line(out);

    page_put(out, STYLE_STRONG, "Unfinished  ");
    if (put_state_counts(out, field(status, "unfinished")))
        page_put(out, STYLE_PLAIN, "; the oldest for %s",
                 brief_span(field_number(status, "oldestAgeMs")).text);
    else
        page_put(out, STYLE_PLAIN, "none");
    page_end_line(out);

    page_put(out, STYLE_STRONG, "Finished    ");
    page_put(out, STYLE_PLAIN, "%s since the start",
             put_state_counts(out, field(status, "finished")) ? "" : "none");
    page_end_line(out);
}

static void put_problems(page *out, const cJSON *status)
{
    const char *store = field_text(status, "health.components.store.details.error");
    const cJSON *config = field(status, "health.components.config.details");
    if (*store) {
        put_heading(out, STYLE_BAD, "The store cannot be written", "");
        put_lines(out, store);
    }
    if (field(config, "refusedReload")) {
        put_heading(out, STYLE_BAD, "The last reload was refused; the earlier configuration is in force", "");
        put_lines(out, field_text(config, "refusedReload"));
    }
    if (field(config, "pendingRestart")) {
        put_heading(out, STYLE_WARNING, "Pending until a restart", "");
        put_items(out, STYLE_PLAIN, field(config, "pendingRestart"));
    }
    const cJSON *missing = field(status, "health.components.plugins.details.missingHandlers"), *type, *plugin;
    if (missing)
        put_heading(out, STYLE_WARNING, "Types whose tasks wait, since no plugin offers their handler", "");
    cJSON_ArrayForEach (type, missing)
        page_paragraph(out, INDENT, STYLE_PLAIN, "%s needs %s", type->string ?: "", field_text(type, ""));
    cJSON_ArrayForEach (plugin, field(status, "plugins")) {
        if (!*field_text(plugin, "error"))
            continue;
        bool serves = g_str_equal(field_text(plugin, "state"), "LOADED");
        put_heading(out, STYLE_BAD, serves ? "Still on its previous version, plugin " : "Failed plugin ",
                    field_text(plugin, "name"));
        put_lines(out, field_text(plugin, "error"));
    }
}

static void add_against_limit(table *rows, double count, double limit, bool warns_when_full)
{
    if (limit >= UNLIMITED)
        table_add(rows, STYLE_PLAIN, "%.0f", count);
    else
        table_add(rows, warns_when_full && count && count >= limit ? STYLE_WARNING : STYLE_PLAIN, "%.0f/%.0f",
                  count, limit);
}

static void add_percentile(table *rows, const cJSON *timing)
{
    table_add(rows, STYLE_PLAIN, "%s",
              field_number(timing, "recentCount") ? brief_span(field_number(timing, "p95Ms")).text : "-");
}

/* Negative if there is nothing to compare with. */
static double completion_rate(const cJSON *executor, const cJSON *status, const cJSON *earlier)
{
    double seconds = (double)(field_instant(status, "time") - field_instant(earlier, "time")) / 1000;
    if (seconds <= 0 || field_instant(status, "startedAt") != field_instant(earlier, "startedAt"))
        return -1;
    const cJSON *before;
    cJSON_ArrayForEach (before, field(earlier, "executors"))
        if (g_str_equal(field_text(before, "name"), field_text(executor, "name")))
            return (field_number(executor, "completed") - field_number(before, "completed")) / seconds;
    return -1;
}

static void add_executor(table *rows, const cJSON *executor, double rate)
{
    bool paused = field_flag(executor, "paused"), retired = field_flag(executor, "retired");
    g_autofree char *state = g_ascii_strdown(field_text(executor, "state"), -1);
    double rejected = field_number(executor, "rejected"), completed = field_number(executor, "completed");
    table_add(rows, STYLE_PLAIN, "%s", field_text(executor, "name"));
    table_add(rows, !paused && !retired && g_str_equal(state, "running") ? STYLE_GOOD : STYLE_WARNING, "%s",
              paused    ? "paused"
              : retired ? "draining"
                        : state);
    table_add(rows, STYLE_PLAIN, "%.0f", field_number(executor, "active"));
    add_against_limit(rows, field_number(executor, "poolSize"), field_number(executor, "maxSize"), false);
    add_against_limit(rows, field_number(executor, "queued"), field_number(executor, "queueCapacity"), true);
    if (rate >= 0)
        table_add(rows, STYLE_PLAIN, "%.*f/s", rate > 0 && rate < 1, rate);
    else
        table_add(rows, STYLE_PLAIN, "%.0f", completed);
    table_add(rows, rejected ? STYLE_BAD : STYLE_PLAIN, "%.0f", rejected);
    add_percentile(rows, field(executor, "waitTime"));
    add_percentile(rows, field(executor, "runTime"));
}

static void put_advice(page *out, const cJSON *executor)
{
    const cJSON *advice = field(executor, "advice"), *change;
    if (g_strv_contains((const char *[]){"UNMEASURED", "FITS", NULL}, field_text(advice, "verdict")))
        return;
    put_heading(out, STYLE_WARNING, "Advice for ", field_text(executor, "name"));
    put_lines(out, field_text(advice, "summary"));
    put_items(out, STYLE_FAINT, field(advice, "reasons"));
    cJSON_ArrayForEach (change, field(advice, "set")) {
        char *value = cJSON_PrintUnformatted(change);
        page_paragraph(out, 2 * INDENT, STYLE_STRONG, "%s: %s", change->string,
                       cJSON_GetStringValue(change) ?: value);
        cJSON_free(value);
    }
}

static void put_executors(page *out, const cJSON *status, const cJSON *earlier)
{
    g_autoptr(table) rows = table_new("EXECUTOR|STATE|>BUSY|>THREADS|>QUEUED|>DONE|>REJECTED|>WAIT|>RUN");
    const cJSON *executor;
    cJSON_ArrayForEach (executor, field(status, "executors"))
        add_executor(rows, executor, completion_rate(executor, status, earlier));
    page_end_line(out);
    table_flush(rows, out);
}

static void add_schedule(table *rows, const char *kind, const cJSON *schedule, int64_t now)
{
    const cJSON *last = field(schedule, "lastExecution");
    table_add(rows, STYLE_PLAIN, "%s", field_text(schedule, "runnable.target"));
    if (field(schedule, "expression")) {
        table_add(rows, STYLE_PLAIN, "%s%s%s", field_text(schedule, "expression"),
                  *field_text(schedule, "zone") ? " " : "", field_text(schedule, "zone"));
    } else {
        g_autofree char *interval = duration_format((int64_t)field_number(schedule, "interval"));
        table_add(rows, STYLE_PLAIN, g_strcmp0(kind, "fixedRate") == 0 ? "every %s" : "%s after each",
                  interval);
    }
    table_add(rows, STYLE_PLAIN, "%s",
              field_flag(schedule, "paused")
                  ? "paused"
                  : brief_distance(field_instant(schedule, "nextExecution.time"), now).text);
    table_add(rows, STYLE_PLAIN, "%.0f", field_number(schedule, "skipped"));

    const char *error = field_text(last, field(last, "exception") ? "exception.message" : "reason");
    const char *state = field(last, "exception") ? field_text(last, "exception.type")
                        : g_str_equal(field_text(last, "status"), "SUCCESS") ? "SUCCEEDED"
                                                                             : field_text(last, "status");
    table_add(rows, style_of_state(state), "%s%s%s%s%s", state, *state ? " " : "",
              brief_distance(field_instant(last, "time"), now).text, *error ? ": " : "", error);
}

static void put_schedules(page *out, const cJSON *kinds, int64_t now)
{
    g_autoptr(table) rows = table_new("SCHEDULE|WHEN|NEXT|>SKIPPED|LAST");
    bool any = false;
    const cJSON *kind, *schedule;
    cJSON_ArrayForEach (kind, kinds) {
        cJSON_ArrayForEach (schedule, kind) {
            add_schedule(rows, kind->string, schedule, now);
            any = true;
        }
    }
    if (any) {
        page_end_line(out);
        table_flush(rows, out);
    }
}

static void put_nodes(page *out, const cJSON *nodes, int64_t now)
{
    g_autoptr(table) rows = table_new("NODE|STATE|>RUNNING|STARTED|SEEN");
    const cJSON *node;
    cJSON_ArrayForEach (node, nodes) {
        bool alive = field_flag(node, "alive");
        table_add(rows, STYLE_PLAIN, "%s%s", field_text(node, "name"),
                  field_flag(node, "self") ? " (this one)" : "");
        table_add(rows, alive ? STYLE_GOOD : STYLE_BAD, "%s", alive ? "alive" : "silent");
        table_add(rows, STYLE_PLAIN, "%.0f", field_number(node, "running"));
        table_add(rows, STYLE_PLAIN, "%s", brief_distance(field_instant(node, "startedAt"), now).text);
        table_add(rows, STYLE_PLAIN, "%s", brief_distance(field_instant(node, "seenAt"), now).text);
    }
    if (cJSON_GetArraySize(nodes)) {
        page_end_line(out);
        table_flush(rows, out);
    }
}

/* The most urgent comes first, since a short window cuts off the end. With `earlier`, DONE is a rate. */
static void status_put(page *out, const cJSON *status, const cJSON *earlier)
{
    int64_t now = field_instant(status, "time");
    put_summary(out, status, now);
    put_problems(out, status);
    put_executors(out, status, earlier);
    put_schedules(out, field(status, "schedules"), now);
    put_nodes(out, field(status, "nodes"), now);
    const cJSON *executor;
    cJSON_ArrayForEach (executor, field(status, "executors"))
        put_advice(out, executor);
}

#define DEFAULT_INTERVAL_MS 1000
#define INTERVAL_MIN_MS 100

static const struct {
    const char *name;
    const char *path;
    bool unwrapped; /* the answer has a member of that name, and only that is wanted */
} parts[] = {
    {"schedules", "/actuator/scheduledtasks", false},
    {"plugins", "/actuator/plugins", true},
    {"nodes", "/actuator/nodes", true},
};

static cJSON *gather(client *daemon, GError **error)
{
    g_autoptr(client_reply) status = client_get(daemon, "/actuator/executors", error);
    if (status && !cJSON_IsArray(field(status->json, "executors"))) {
        error_set(error, ERROR_CONFLICT, "the answer lists no executors; check the address");
        return NULL;
    }
    cJSON *health = status ? client_read_health(daemon, error) : NULL;
    if (!health)
        return NULL;
    cJSON_AddItemToObject(status->json, "health", health);
    for (size_t i = 0; i < G_N_ELEMENTS(parts); i++) {
        g_autoptr(GError) failure = NULL;
        g_autoptr(client_reply) part = client_get(daemon, parts[i].path, &failure);
        if (part) {
            cJSON_AddItemToObject(status->json, parts[i].name,
                                  parts[i].unwrapped
                                      ? cJSON_DetachItemFromObjectCaseSensitive(part->json, parts[i].name)
                                      : g_steal_pointer(&part->json));
        } else if (failure->code != ERROR_NOT_FOUND) { /* else it is not exposed to this caller */
            g_propagate_error(error, g_steal_pointer(&failure));
            return NULL;
        }
    }
    return g_steal_pointer(&status->json);
}

static void print_status(const struct invocation *invocation, const cJSON *status, const cJSON *earlier)
{
    g_autoptr(page) out = page_new(stdout);
    if (invocation->json) {
        output_json_line(status);
        return;
    }
    status_put(out, status, earlier);
    if (option_given(invocation, "watch") && out->live)
        page_replace_screen(out);
    else if (option_given(invocation, "watch"))
        page_end_line(out);
}

static void print_unreachable(const struct invocation *invocation, const GError *error)
{
    g_autoptr(page) out = page_new(stdout);
    if (!out->live || invocation->json) {
        client_fail(error);
        return;
    }
    page_paragraph(out, 0, STYLE_BAD, "taskd: %s; trying again", error->message);
    page_replace_screen(out);
}

/* Nothing needs undoing: the terminal's modes are never changed, and the last frame is meant to stay. */
static void on_interrupt(UNUSED int signal)
{
    _exit(EXIT_OK);
}

static int run_status(const struct invocation *invocation)
{
    g_autoptr(GError) error = NULL;
    bool watching = option_given(invocation, "watch");
    int64_t interval_ms = DEFAULT_INTERVAL_MS;
    if (!option_duration(invocation, "interval", &interval_ms))
        return EXIT_USAGE;
    if (option_given(invocation, "interval") && (!watching || interval_ms < INTERVAL_MIN_MS))
        return command_misused(invocation->command, "--interval goes with --watch, and is %dms at least",
                               INTERVAL_MIN_MS);

    g_autoptr(cJSON) status = gather(invocation->daemon, &error);
    if (!status)
        return client_fail(error);
    if (watching)
        signal(SIGINT, on_interrupt);
    print_status(invocation, status, NULL);
    while (watching && !ferror(stdout)) {
        g_usleep((gulong)interval_ms * 1000);
        g_autoptr(cJSON) earlier = status;
        g_clear_error(&error);
        status = gather(invocation->daemon, &error);
        if (status)
            print_status(invocation, status, earlier);
        else
            print_unreachable(invocation, error);
    }
    return g_str_equal(field_text(status, "health.status"), "UP") ? EXIT_OK : EXIT_FAILED;
}

COMMAND(status, .summary = "Show what the daemon is doing, and what needs attention",
        .description = "Health, unfinished tasks, executors with sizing advice, schedules, the nodes of\n"
                       "a cluster, failed plugins, missing handlers and a refused reload. The exit\n"
                       "status is 1 unless the daemon's health is UP.\n"
                       "\n"
                       "THREADS is the number now and the most allowed. WAIT and RUN are the 95th\n"
                       "percentiles of the last two to three minutes. DONE counts attempts; --watch\n"
                       "shows them by the second.",
        .examples = "taskd status --watch\n"
                    "taskd status --json | jq .unfinished",
        .options = OPTIONS({"watch", NULL, "Keep it up to date until Ctrl-C"},
                           {"interval", "DURATION", "The time between updates (default: 1s)"}),
        .is_client = true, .run = run_status)
