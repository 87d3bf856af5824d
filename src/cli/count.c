/* How many tasks match, and why they failed. */
#include "base/clock.h"
#include "cli/subject.h"

static int search(const struct invocation *invocation, const char *route, void (*print)(const cJSON *))
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GString) path = g_string_new(route);
    client_add_query(path, "limit", option_value(invocation, "limit"));
    if (!filter_add_to_query(path, invocation, &error))
        return client_fail(error);
    g_autoptr(client_reply) reply =
        client_call_and_print(invocation, &(struct client_request){"GET", .path = path->str}, print, &error);
    if (!reply)
        return client_fail(error);
    if (field_flag(reply->json, "partial"))
        return command_fail(EXIT_FAILED,
                            "the search ran out of time, so more may match; narrow it, as with --since");
    return EXIT_OK;
}

static void print_count(const cJSON *answer)
{
    printf("%.0f\n", field_number(answer, "count"));
}

static int run_count(const struct invocation *invocation)
{
    return search(invocation, "/tasks/count", print_count);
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
    return search(invocation, "/failures", print_failures);
}

COMMAND(count, .summary = "Count the tasks that match",
        .description = "If the search runs out of time, the number is a lower bound and the exit status\n"
                       "is 1.",
        .examples = "taskd count --type mail --state failed\n"
                    "taskd count --group acme --since 1h",
        .options = OPTIONS(FILTER_OPTIONS), .is_client = true, .run = run_count)

COMMAND(failures, .summary = "Show why tasks failed, the commonest cause first",
        .description = "Failed and timed-out tasks of one type have the same cause if their errors\n"
                       "differ only in numbers or ids. The error shown is the latest. Give a row's\n"
                       "cause to `taskd list --cause` or `taskd retry --cause`.",
        .examples = "taskd failures --since 24h\n"
                    "taskd failures --type mail --json",
        .options = OPTIONS(FILTER_OPTIONS, {"limit", "N", "At most this many causes (default: 100)"}),
        .is_client = true, .run = run_failures)
