/* How many tasks match, and why they failed. */
#include "base/clock.h"
#include "cli/subject.h"

static client_reply *ask(const struct invocation *invocation, const char *route, GError **error)
{
    g_autoptr(client) daemon = client_new(invocation);
    g_autoptr(GString) path = g_string_new(route);
    client_add_query(path, "limit", option_value(invocation, "limit"));
    return filter_add_to_query(path, invocation, error) ? client_get(daemon, path->str, error) : NULL;
}

static int report_completeness(const cJSON *answer)
{
    if (!field_flag(answer, "partial"))
        return EXIT_OK;
    return command_fail(EXIT_FAILED,
                        "the search ran out of time, so more may match; narrow it, as with --since");
}

static int run_count(const struct invocation *invocation)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(client_reply) reply = ask(invocation, "/tasks/count", &error);
    if (!reply)
        return client_fail(error);
    if (option_given(invocation, "json"))
        client_reply_print(reply);
    else
        printf("%.0f\n", field_number(reply->json, "count"));
    return report_completeness(reply->json);
}

static void print_failures(const cJSON *answer)
{
    g_autoptr(page) notes = page_new(stderr);
    g_autoptr(page) out = page_new(stdout);
    g_autoptr(table) rows = table_new(">COUNT|TYPE|CAUSE|LAST|EXAMPLE|ERROR");
    double total = field_number(answer, "total"), shown = 0;
    const cJSON *failure;
    cJSON_ArrayForEach (failure, field(answer, "failures")) {
        shown += field_number(failure, "count");
        table_add(rows, STYLE_BAD, "%.0f", field_number(failure, "count"));
        table_add(rows, STYLE_PLAIN, "%s", field_text(failure, "type"));
        table_add(rows, STYLE_FAINT, "%s", field_text(failure, "cause"));
        table_add(rows, STYLE_PLAIN, "%s",
                  brief_distance(field_instant(failure, "lastAt"), clock_wall_ms()).text);
        table_add(rows, STYLE_FAINT, "%s", field_text(failure, "example"));
        table_add(rows, STYLE_PLAIN, "%s", field_text(failure, "error"));
    }
    if (out->columns < WIDE_COLUMNS)
        table_hide(rows, "EXAMPLE");
    if (shown)
        table_flush(rows, out);
    else
        page_paragraph(notes, 0, STYLE_FAINT, "No failed task matches.");
    if (shown < total)
        page_paragraph(notes, 0, STYLE_FAINT, "Other causes have %.0f more task%s; raise --limit.",
                       total - shown, PLURAL(total - shown));
}

static int run_failures(const struct invocation *invocation)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(client_reply) reply = ask(invocation, "/failures", &error);
    if (!reply)
        return client_fail(error);
    if (option_given(invocation, "json"))
        client_reply_print(reply);
    else
        print_failures(reply->json);
    return report_completeness(reply->json);
}

COMMAND(count, .summary = "Count the tasks that match",
        .description = "If the search runs out of time, the number is a lower bound and the exit status\n"
                       "is 1.",
        .examples = "taskd count --type mail --state failed\n"
                    "taskd count --group acme --since 1h",
        .options = OPTIONS(FILTER_OPTIONS), .shared_options = client_options, .run = run_count)

COMMAND(failures, .summary = "Show why tasks failed, the commonest cause first",
        .description = "Failed and timed-out tasks of one type have the same cause if their errors\n"
                       "differ only in numbers or ids. The error shown is the latest. Give a row's\n"
                       "cause to `taskd list --cause` or `taskd retry --cause`.",
        .examples = "taskd failures --since 24h\n"
                    "taskd failures --type mail --json",
        .options = OPTIONS(FILTER_OPTIONS, {"limit", "N", "At most this many causes (default: 100)"}),
        .shared_options = client_options, .run = run_failures)
