#include "cli/status.h"

#include "base/units.h"
#include "cli/subject.h"
#include "cli/table.h"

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
              brief_distance(field_instant(schedule, "nextExecution.time"), now).text);
    table_add(rows, STYLE_PLAIN, "%.0f", field_number(schedule, "skipped"));

    const char *error = field_text(last, "exception.message");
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

/* The most urgent comes first, since a short window cuts off the end. */
void status_put(page *out, const cJSON *status, const cJSON *earlier)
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
