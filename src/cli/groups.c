#include "cli/client.h"
#include "cli/output.h"

static void print_groups(const cJSON *answer)
{
    const cJSON *groups = field(answer, "groups"), *group;
    g_autoptr(page) notes = page_new(stderr);
    g_autoptr(page) out = page_new(stdout);
    g_autoptr(table) rows = table_new(">WAITING|>RUNNING|TYPE|GROUP");
    cJSON_ArrayForEach (group, groups) {
        table_add(rows, STYLE_PLAIN, "%.0f", field_number(group, "waiting"));
        table_add(rows, STYLE_PLAIN, "%.0f", field_number(group, "running"));
        table_add(rows, STYLE_PLAIN, "%s", field_text(group, "type"));
        table_add(rows, STYLE_PLAIN, "%s", field_text(group, "group"));
    }
    if (cJSON_GetArraySize(groups))
        table_flush(rows, out);
    else
        page_paragraph(notes, 0, STYLE_FAINT, "No group has unfinished tasks.");
}

static int run_groups(const struct invocation *invocation)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GString) path = g_string_new("/groups");
    client_add_query(path, "type", option_value(invocation, "type"));
    client_add_query(path, "limit", option_value(invocation, "limit"));
    g_autoptr(client_reply) reply = client_call_and_print(
        invocation, &(struct client_request){"GET", .path = path->str}, print_groups, &error);
    return reply ? EXIT_OK : client_fail(error);
}

COMMAND(groups, .summary = "List the groups that have unfinished tasks",
        .description = "Those with most waiting come first. `taskd list --group` shows a group's tasks.",
        .examples = "taskd groups --type export --limit 10",
        .options = OPTIONS({"type", "TYPE", "Only the groups of this type"},
                           {"limit", "N", "At most this many groups, up to 1000 (default: 100)"}),
        .is_client = true, .run = run_groups)
