/* taskd schedule: the routes under /schedules. */
#include "base/clock.h"
#include "base/error.h"
#include "base/units.h"
#include "cli/input.h"
#include "cli/subject.h"

#define WAIT_MS 30000

static const char *const keys[] = {"type",          "cron",   "zone",     "fixed-rate", "fixed-delay",
                                   "initial-delay", "missed", "executor", "priority",   "timeout",
                                   "key",           "group",  NULL};

static char *describe_trigger(const cJSON *schedule)
{
    const char *zone = field_text(schedule, "zone");
    if (field(schedule, "cron"))
        return g_strconcat(field_text(schedule, "cron"), *zone ? " " : "", zone, NULL);
    bool is_rate = field(schedule, "fixedRateMs");
    g_autofree char *span =
        duration_format((int64_t)field_number(schedule, is_rate ? "fixedRateMs" : "fixedDelayMs"));
    return is_rate ? g_strconcat("every ", span, NULL) : g_strconcat(span, " after each run", NULL);
}

static void add_row(table *rows, const cJSON *schedule, int64_t now)
{
    g_autofree char *trigger = describe_trigger(schedule);
    const char *state = field_text(schedule, "last.state");
    table_add(rows, STYLE_STRONG, "%s", field_text(schedule, "name"));
    table_add(rows, STYLE_PLAIN, "%s", field_text(schedule, "type"));
    table_add(rows, STYLE_PLAIN, "%s", trigger);
    if (field_flag(schedule, "paused") || field(schedule, "problem"))
        table_add(rows, STYLE_WARNING, "%s", field_flag(schedule, "paused") ? "paused" : "held up");
    else
        table_add(rows, STYLE_PLAIN, "%s", brief_distance(field_instant(schedule, "nextAt"), now).text);
    table_add(rows, style_of_state(state), "%s", *state ? state : "-");
    table_add(rows, STYLE_PLAIN, "%s", brief_distance(field_instant(schedule, "lastSuccessAt"), now).text);
    table_add(rows, STYLE_PLAIN, "%.0f", field_number(schedule, "skipped"));
    table_add(rows, STYLE_FAINT, "%s", field_text(schedule, "source"));
}

static int list(const struct invocation *invocation)
{
    g_autoptr(table) rows = table_new("NAME|TYPE|WHEN|NEXT|LAST|SUCCEEDED|>SKIPPED|SOURCE");
    g_autoptr(page) out = page_new(stdout);
    g_autoptr(cJSON) all = cJSON_CreateObject();
    cJSON *gathered = cJSON_AddArrayToObject(all, "schedules");
    g_autofree char *cursor = NULL;
    size_t count = 0;
    do {
        g_autoptr(GError) error = NULL;
        g_autoptr(GString) path = g_string_new("/schedules");
        client_add_query(path, "cursor", cursor);
        g_autoptr(client_reply) reply = client_get(invocation->daemon, path->str, &error);
        if (!reply)
            return client_fail(error);
        const cJSON *schedule;
        cJSON_ArrayForEach (schedule, field(reply->json, "schedules")) {
            count++;
            if (invocation->json)
                cJSON_AddItemToArray(gathered, cJSON_Duplicate(schedule, true));
            else
                add_row(rows, schedule, clock_wall_ms());
        }
        g_free(cursor);
        cursor = g_strdup(field_text(reply->json, "next"));
    } while (*cursor);
    cJSON_AddNullToObject(all, "next");
    if (invocation->json)
        output_json_line(all);
    else if (count)
        table_flush(rows, out);
    else
        page_paragraph(out, 0, STYLE_PLAIN, "There are no schedules.");
    return EXIT_OK;
}

static void print_line(page *out, const char *label, const char *text)
{
    if (!*text)
        return;
    page_put(out, STYLE_FAINT, "%-13s", label);
    page_put_lines(out, 13, STYLE_PLAIN, text);
    page_end_line(out);
}

static void print_instant(page *out, const char *label, int64_t instant)
{
    g_autofree char *text =
        g_strdup_printf("%s (%s)", brief_time(instant).text, brief_distance(instant, clock_wall_ms()).text);
    print_line(out, label, instant ? text : "");
}

static void print_runs(page *out, const cJSON *runs)
{
    g_autoptr(table) rows = table_new("RUN|FOR|STATE|ENDED|");
    const cJSON *run;
    cJSON_ArrayForEach (run, runs) {
        table_add(rows, STYLE_PLAIN, "%s", field_text(run, "id"));
        table_add(rows, STYLE_PLAIN, "%s", brief_time(field_instant(run, "scheduledFor")).text);
        table_add(rows, style_of_state(field_text(run, "state")), "%s", field_text(run, "state"));
        table_add(rows, STYLE_PLAIN, "%s",
                  brief_distance(field_instant(run, "finishedAt"), clock_wall_ms()).text);
        table_add(rows, STYLE_PLAIN, "%s", field_text(run, field(run, "error") ? "error" : "reason"));
    }
    page_end_line(out);
    table_flush(rows, out);
}

static void print_schedule(const cJSON *schedule)
{
    g_autoptr(page) out = page_new(stdout);
    g_autofree char *trigger = describe_trigger(schedule);
    double skipped = field_number(schedule, "skipped"), priority = field_number(schedule, "priority");
    g_autofree char *skipped_text = g_strdup_printf("%.0f", skipped);
    g_autofree char *priority_text = g_strdup_printf("%.0f", priority);
    g_autofree char *timeout = duration_format((int64_t)field_number(schedule, "timeoutMs"));
    print_line(out, "Schedule", field_text(schedule, "name"));
    print_line(out, "Type", field_text(schedule, "type"));
    print_line(out, "When", trigger);
    print_line(out, "Missed", field_text(schedule, "missed"));
    print_line(out, "Source", field_text(schedule, "source"));
    print_line(out, "Owner", field_text(schedule, "owner"));
    print_line(out, "Executor", field_text(schedule, "executor"));
    print_line(out, "Priority", priority ? priority_text : "");
    print_line(out, "Timeout", field(schedule, "timeoutMs") ? timeout : "");
    print_line(out, "Key", field_text(schedule, "key"));
    print_line(out, "Group", field_text(schedule, "group"));
    print_line(out, "Payload",
               field(schedule, "payloadBase64") ? "(not text)" : field_text(schedule, "payload"));
    print_line(out, "Next", field_flag(schedule, "paused") ? "paused" : "");
    print_instant(out, "Next", field_instant(schedule, "nextAt"));
    print_line(out, "Held up", field_text(schedule, "problem"));
    print_instant(out, "Last success", field_instant(schedule, "lastSuccessAt"));
    print_instant(out, "Last failure", field_instant(schedule, "lastFailureAt"));
    print_line(out, "Skipped", skipped ? skipped_text : "");
    if (cJSON_GetArraySize(field(schedule, "runs")))
        print_runs(out, field(schedule, "runs"));
}

static GString *path_of(const struct invocation *invocation, const char *rest)
{
    return client_path("/schedules/", invocation->operands[1], rest);
}

/* The answer to `run` is a task. */
static void print_answer(const cJSON *answer)
{
    const char *id = field_text(answer, "id");
    if (*id)
        output_bytes(id, strlen(id), true);
    else
        print_schedule(answer);
}

static int ask(const struct invocation *invocation, const struct client_request *request)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(client_reply) reply = client_call_and_print(invocation, request, print_answer, &error);
    return reply ? EXIT_OK : client_fail(error);
}

static int set(const struct invocation *invocation)
{
    g_autoptr(GError) error = NULL;
    if (!option_given(invocation, "type"))
        return command_misused(invocation->command, "say what it runs, with --type");
    g_autoptr(GBytes) payload = read_operand(invocation->operands[2], &error);
    if (error)
        return command_fail(EXIT_FAILED, "%s", error->message);
    g_autoptr(GString) path = path_of(invocation, "");
    client_pass_options(path, invocation, keys);
    return ask(invocation, &(struct client_request){"PUT", path->str, .body = payload});
}

static bool is_unfinished(const cJSON *run)
{
    return !field(run, "finishedAt");
}

/* Waits for the run `id`, or with NULL for any. It gives the summary, since the record may be pruned at once.
 */
static bool await_end(const struct invocation *invocation, const char *id, cJSON **ended, GError **error)
{
    g_autoptr(GString) path = path_of(invocation, "");
    for (;;) {
        g_autoptr(client_reply) schedule = client_get(invocation->daemon, path->str, error);
        const cJSON *run = NULL;
        if (!schedule)
            return false;
        cJSON_ArrayForEach (run, field(schedule->json, "runs"))
            if (id ? g_str_equal(field_text(run, "id"), id) : is_unfinished(run))
                break;
        if (!run || !is_unfinished(run)) {
            *ended = cJSON_Duplicate(run, true);
            return run || !id ||
                   error_set(error, ERROR_NOT_FOUND, "the schedule no longer lists the run %s", id);
        }
        g_autoptr(GString) task =
            client_path("/tasks/", field_text(run, "id"), "?wait=" G_STRINGIFY(WAIT_MS) "ms");
        g_autoptr(client_reply) waited = client_call(
            invocation->daemon, &(struct client_request){"GET", task->str, .wait_ms = WAIT_MS}, NULL);
        if (!waited)
            g_usleep(G_USEC_PER_SEC / 10);
    }
}

/* Waits its turn behind a run that the clock has made, and then for its own end. */
static cJSON *run_for(const struct invocation *invocation, const char *time, GError **error)
{
    g_autoptr(GString) path = path_of(invocation, "/run");
    client_add_query(path, "for", time);
    for (;;) {
        cJSON *ended = NULL;
        g_autoptr(client_reply) reply =
            client_send(invocation->daemon, &(struct client_request){"POST", .path = path->str}, error);
        bool is_busy = reply && reply->status == 409 && strstr(reply->body->str, "is unfinished");
        if (!reply || (!is_busy && !client_reply_check(reply, error)) ||
            !await_end(invocation, is_busy ? NULL : field_text(reply->json, "id"), &ended, error))
            return NULL;
        if (ended)
            return ended;
    }
}

static void print_backfilled(const struct invocation *invocation, const cJSON *run)
{
    g_autoptr(page) out = page_new(stdout);
    if (invocation->json) {
        output_json_line(run);
        return;
    }
    page_put(out, STYLE_PLAIN, "%s  %s  ", field_text(run, "id"), field_text(run, "scheduledFor"));
    page_put(out, style_of_state(field_text(run, "state")), "%s", field_text(run, "state"));
    page_pad(out, 2);
    page_put_lines(out, CONTINUATION_INDENT, STYLE_PLAIN, field_text(run, "error"));
    page_end_line(out);
}

static int backfill(const struct invocation *invocation)
{
    g_autofree char *from = g_strdup(option_value(invocation, "from"));
    g_autoptr(GError) error = NULL;
    size_t count = 0, failed = 0;
    do {
        g_autoptr(GString) path = path_of(invocation, "/times");
        client_add_query(path, "from", from);
        client_add_query(path, "to", option_value(invocation, "to"));
        g_autoptr(client_reply) reply = client_get(invocation->daemon, path->str, &error);
        if (!reply)
            return client_fail(error);
        const cJSON *time;
        cJSON_ArrayForEach (time, field(reply->json, "times")) {
            g_autoptr(cJSON) run = run_for(invocation, time->valuestring, &error);
            if (!run)
                return command_fail(EXIT_FAILED, "it stopped at the run for %s: %s", time->valuestring,
                                    error->message);
            print_backfilled(invocation, run);
            count++;
            failed += !g_str_equal(field_text(run, "state"), "SUCCEEDED");
        }
        g_free(from);
        from = g_strdup(field_text(reply->json, "next"));
    } while (*from);
    if (failed)
        return command_fail(EXIT_FAILED, "%zu of %zu run%s did not succeed", failed, count, PLURAL(count));
    return count ? EXIT_OK : command_fail(EXIT_OK, "the schedule has no time in that span");
}

static int run_now(const struct invocation *invocation)
{
    bool has_span = option_given(invocation, "from");
    if (has_span != option_given(invocation, "to") || (has_span && option_given(invocation, "for")))
        return command_misused(invocation->command, "give either --for, or both --from and --to");
    if (has_span)
        return backfill(invocation);
    g_autoptr(GString) path = path_of(invocation, "/run");
    client_add_query(path, "for", option_value(invocation, "for"));
    return ask(invocation, &(struct client_request){"POST", .path = path->str});
}

static const struct action {
    const char *word;
    int min_operands, max_operands; /* the word among them */
    int (*run)(const struct invocation *);
    const char *const *options;
    const char *method, *rest; /* in place of `run` */
} actions[] = {
    {"list", 1, 1, .run = list},
    {"show", 2, 2, .method = "GET", .rest = ""},
    {"set", 2, 3, set, .options = keys},
    {"delete", 2, 2, .method = "DELETE", .rest = ""},
    {"run", 2, 2, run_now, .options = (const char *const[]){"for", "from", "to", NULL}},
    {"pause", 2, 2, .method = "POST", .rest = "/pause"},
    {"resume", 2, 2, .method = "POST", .rest = "/resume"},
    {0},
};

static int run_schedule(const struct invocation *invocation)
{
    const struct command *command = invocation->command;
    const struct action *action = actions;
    while (action->word && !g_str_equal(action->word, invocation->operands[0]))
        action++;
    if (!action->word)
        return command_misused(command,
                               "the first word must be list, show, set, delete, run, pause or resume");
    if (invocation->operand_count < action->min_operands)
        return command_misused(command, "say which schedule: taskd schedule %s NAME", action->word);
    if (invocation->operand_count > action->max_operands)
        return command_misused(command, "%s is one word too many for schedule %s",
                               invocation->operands[action->max_operands], action->word);
    for (const struct command_option *option = command->options; option->name; option++)
        if (option_given(invocation, option->name) &&
            !(action->options && g_strv_contains(action->options, option->name)))
            return command_misused(command, "--%s is not for schedule %s", option->name, action->word);
    if (action->run)
        return action->run(invocation);
    g_autoptr(GString) path = path_of(invocation, action->rest);
    return ask(invocation, &(struct client_request){action->method, .path = path->str});
}

COMMAND(schedule, .summary = "List, show, set, delete, run, pause or resume schedules",
        .usage = "list | show | set | delete | run | pause | resume [NAME] [PAYLOAD]",
        .description = "set makes a schedule, or replaces all that it had. It takes --type and one of\n"
                       "--cron, --fixed-rate and --fixed-delay. A PAYLOAD of - is standard input.\n"
                       "\n"
                       "run makes a run now, also during a pause, and prints its id. With --from and --to\n"
                       "it makes a run for each of the schedule's times in that span, ends included, and\n"
                       "waits for each. The exit status is then 1 if any did not succeed.",
        .examples = "taskd schedule set nightly --type report --cron '0 30 2 * * *' --zone UTC\n"
                    "taskd schedule show nightly\n"
                    "taskd schedule run nightly --from 2027-01-01T00:00:00Z --to 2027-01-08T00:00:00Z",
        .options = OPTIONS({"type", "TYPE", "set: the type to run"},
                           {"cron", "EXPRESSION", "set: run at each time that matches"},
                           {"zone", "ZONE", "set: the time zone of --cron (default: the daemon's)"},
                           {"fixed-rate", "DURATION", "set: the time from start to start"},
                           {"fixed-delay", "DURATION", "set: the time from end to start"},
                           {"initial-delay", "DURATION", "set: the wait before the first run"},
                           {"missed", "WORD", "set: runs missed while taskd was down: once, or skip"},
                           {"executor", "EXECUTOR", "set: where it runs (default: its type's executor)"},
                           {"priority", "N", "set: higher runs first"},
                           {"timeout", "DURATION", "set: the limit for one attempt"},
                           {"key", "KEY", "set: tasks of one type and key run one at a time"},
                           {"group", "GROUP", "set: the tenant of its runs"},
                           {"for", "INSTANT", "run: the time that the run stands for (default: now)"},
                           {"from", "INSTANT", "run: the start of a span to make the runs of"},
                           {"to", "INSTANT", "run: its end"}),
        .min_operands = 1, .max_operands = 3, .is_client = true, .run = run_schedule)
