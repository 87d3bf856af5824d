#include "base/clock.h"
#include "cli/subject.h"

#define LABEL_COLUMNS 12

static void put_label(page *out, const char *label)
{
    page_put(out, STYLE_FAINT, "%s", label);
    page_pad(out, LABEL_COLUMNS - text_width(label));
}

static void put_fact(page *out, const char *label, enum style style, const char *text)
{
    put_label(out, label);
    page_put_lines(out, LABEL_COLUMNS, style, text);
    page_end_line(out);
}

static char *as_text(const cJSON *value)
{
    return g_strdup(cJSON_GetStringValue(value));
}

static char *as_number(const cJSON *value)
{
    return value->valuedouble != 0 ? g_strdup_printf("%.0f", value->valuedouble) : NULL;
}

static char *as_span(const cJSON *value)
{
    return g_strdup(brief_span(value->valuedouble).text);
}

static char *as_percentage(const cJSON *value)
{
    return g_strdup_printf("%.0f%%", value->valuedouble * 100);
}

static char *as_instant(const cJSON *value)
{
    int64_t wall_ms = field_instant(value, "");
    return g_strdup_printf("%s (%s)", brief_time(wall_ms).text,
                           brief_distance(wall_ms, clock_wall_ms()).text);
}

static char *as_list(const cJSON *value)
{
    GString *text = g_string_new(NULL);
    const cJSON *item;
    cJSON_ArrayForEach (item, value)
        g_string_append_printf(text, "%s%s%s%s", text->len ? ", " : "", item->string ?: "",
                               item->string ? "=" : "", field_text(item, ""));
    return g_string_free(text, false);
}

static char *as_held_key(UNUSED const cJSON *value)
{
    return g_strdup("later tasks of its key wait until it is retried, cancelled or erased");
}

static char *as_yes(UNUSED const cJSON *value)
{
    return g_strdup("yes");
}

static const struct fact {
    const char *label;
    const char *path;
    char *(*format)(const cJSON *value); /* NULL leaves it out */
} facts[] = {
    {"Reason", "reason", as_text},
    {"Error", "error", as_text},
    {"Progress", "progress", as_percentage},
    {"Type", "type", as_text},
    {"Executor", "executor", as_text},
    {"Priority", "priority", as_number},
    {"Timeout", "timeoutMs", as_span},
    {"Key", "key", as_text},
    {"Holds key", "holdsKey", as_held_key},
    {"Group", "group", as_text},
    {"Unique", "unique", as_text},
    {"On conflict", "onConflict", as_text},
    {"Schedule", "schedule", as_text},
    {"After", "after", as_list},
    {"Run if", "runIf", as_text},
    {"Gathers", "gather", as_yes},
    {"Then", "then", as_text},
    {"On failure", "onFailure", as_text},
    {"Batch", "batch", as_text},
    {"Parent", "parent", as_text},
    {"Owner", "owner", as_text},
    {"Context", "context", as_list},
    {"Submitted", "submittedAt", as_instant},
    {"Due", "dueAt", as_instant},
    {"Expires", "expiresAt", as_instant},
    {"Finished", "finishedAt", as_instant},
};

static void put_attempts(page *out, const cJSON *attempts)
{
    g_autoptr(table) rows = table_new(">ATTEMPT|OUTCOME|STARTED|>TOOK|THREAD|PLUGIN|ERROR");
    const cJSON *attempt;
    cJSON_ArrayForEach (attempt, attempts) {
        int64_t now = clock_wall_ms(), started = field_instant(attempt, "startedAt");
        int64_t finished = field_instant(attempt, "finishedAt") ?: now;
        const char *outcome = field_text(attempt, "outcome"), *node = field_text(attempt, "node");
        table_add(rows, STYLE_PLAIN, "%.0f", field_number(attempt, "number"));
        if (field(attempt, "exitCode"))
            table_add(rows, style_of_state(outcome), "%s, exit %.0f", outcome,
                      field_number(attempt, "exitCode"));
        else
            table_add(rows, style_of_state(outcome), "%s", outcome);
        table_add(rows, STYLE_PLAIN, "%s", brief_distance(started, now).text);
        table_add(rows, STYLE_PLAIN, "%s", started ? brief_span((double)(finished - started)).text : "-");
        table_add(rows, STYLE_PLAIN, "%s%s%s", field_text(attempt, "thread"), *node ? " on " : "", node);
        table_add(rows, STYLE_PLAIN, "%s", field_text(attempt, "plugin"));
        table_add(rows, STYLE_PLAIN, "%s", field_text(attempt, "error"));
    }
    page_end_line(out);
    table_flush(rows, out);
}

static void put_steps(page *out, const cJSON *steps)
{
    g_autoptr(table) rows = table_new("STEP|KIND|FINISHED|NOTE");
    const cJSON *step;
    cJSON_ArrayForEach (step, steps) {
        const char *batch = field_text(step, "batch");
        table_add(rows, STYLE_PLAIN, "%s", field_text(step, "name"));
        table_add(rows, STYLE_PLAIN, "%s", field_text(step, "kind"));
        table_add(rows, STYLE_PLAIN, "%s",
                  brief_distance(field_instant(step, "finishedAt"), clock_wall_ms()).text);
        table_add(rows, STYLE_PLAIN, "%s%s",
                  field_flag(step, "timedOut") ? "timed out"
                  : *batch                     ? "batch "
                                               : "",
                  batch);
    }
    page_end_line(out);
    table_flush(rows, out);
}

/* Never parsed, so it shows as it was written. */
static void put_result(page *out, const cJSON *task)
{
    if (*field_text(task, "result"))
        put_fact(out, "Result", STYLE_PLAIN, field_text(task, "result"));
    else
        put_fact(out, "Result", STYLE_FAINT,
                 field(task, "result") ? "(empty)" : "(not shown: long, not text, or not for this token)");
}

static void put_task(page *out, const cJSON *task)
{
    put_fact(out, "Task", STYLE_STRONG, field_text(task, "id"));
    put_fact(out, "State", style_of_state(field_text(task, "state")), field_text(task, "state"));
    for (size_t i = 0; i < G_N_ELEMENTS(facts); i++) {
        const cJSON *value = field(task, facts[i].path);
        g_autofree char *text = value ? facts[i].format(value) : NULL;
        if (text)
            put_fact(out, facts[i].label, STYLE_PLAIN, text);
    }
    if (subject_succeeded(task))
        put_result(out, task);
    if (field(task, "steps"))
        put_steps(out, field(task, "steps"));
    if (cJSON_GetArraySize(field(task, "attempts")))
        put_attempts(out, field(task, "attempts"));
}

static void put_batch(page *out, const cJSON *batch)
{
    put_fact(out, "Batch", STYLE_STRONG, field_text(batch, "id"));
    put_fact(out, "Done", STYLE_PLAIN, subject_is_final(batch) ? "yes" : "no");
    put_label(out, "Tasks");
    page_put(out, STYLE_PLAIN, "%.0f: ", field_number(batch, "total"));
    subject_put_state(out, batch);
    page_end_line(out);
}

/* Such as the result, to a file or a pipe exactly. */
static int print_part(client *daemon, const char *id, const char *part)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GString) path = client_path("/tasks/", id, part);
    g_autoptr(client_reply) reply = client_get(daemon, path->str, &error);
    if (!reply)
        return client_fail(error);
    output_bytes(reply->body->str, reply->body->len, false);
    return EXIT_OK;
}

static int run_show(const struct invocation *invocation)
{
    bool result = option_given(invocation, "result"), payload = option_given(invocation, "payload");
    const char *step = option_value(invocation, "step");
    if (result + payload + invocation->json + (step != NULL) > 1)
        return command_misused(invocation->command,
                               "give only one of --result, --payload, --step and --json");
    g_autoptr(GString) step_part = step ? client_path("/steps/", step, "") : NULL;
    if (step)
        return print_part(invocation->daemon, invocation->operands[0], step_part->str);
    if (result || payload)
        return print_part(invocation->daemon, invocation->operands[0], result ? "/result" : "/payload");

    g_autoptr(GError) error = NULL;
    g_autoptr(cJSON) subject = subject_read(invocation->daemon, invocation->operands[0], &error);
    if (!subject)
        return client_fail(error);
    g_autoptr(page) out = page_new(stdout);
    if (invocation->json)
        output_json_line(subject);
    else if (subject_is_batch(subject))
        put_batch(out, subject);
    else
        put_task(out, subject);
    return EXIT_OK;
}

COMMAND(show, .summary = "Show a task with its attempts, or a batch", .usage = "ID", .min_operands = 1,
        .max_operands = 1,
        .description = "A task that is not running yet shows the reason, and one that failed its error.",
        .examples = "taskd show 0KX3M9T2A7Q1C\n"
                    "taskd show 0KX3M9T2A7Q1C --result > small.jpg",
        .options = OPTIONS({"result", NULL, "Print only the result's bytes"},
                           {"payload", NULL, "Print only the payload's bytes"},
                           {"step", "NAME", "Print only that step's value"}),
        .is_client = true, .run = run_show)
