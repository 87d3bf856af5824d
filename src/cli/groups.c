#include "cli/output.h"
#include "cli/subject.h"

static void print_groups(const cJSON *groups)
{
    g_autoptr(page) out = page_new(stdout);
    g_autoptr(table) rows = table_new(">WAITING|>RUNNING|TYPE|GROUP");
    const cJSON *group;
    cJSON_ArrayForEach (group, groups) {
        table_add(rows, STYLE_PLAIN, "%.0f", field_number(group, "waiting"));
        table_add(rows, STYLE_PLAIN, "%.0f", field_number(group, "running"));
        table_add(rows, STYLE_PLAIN, "%s", field_text(group, "type"));
        table_add(rows, STYLE_PLAIN, "%s", field_text(group, "group"));
    }
    table_flush(rows, out);
}

static int run_groups(const struct invocation *invocation)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(client) daemon = client_new(invocation);
    g_autoptr(GString) path = g_string_new("/groups");
    client_add_query(path, "type", option_value(invocation, "type"));
    client_add_query(path, "limit", option_value(invocation, "limit"));
    g_autoptr(client_reply) reply = client_get(daemon, path->str, &error);
    if (!reply)
        return client_fail(error);

    g_autoptr(page) notes = page_new(stderr);
    const cJSON *groups = field(reply->json, "groups");
    if (option_given(invocation, "json"))
        client_reply_print(reply);
    else if (cJSON_GetArraySize(groups))
        print_groups(groups);
    else
        page_paragraph(notes, 0, STYLE_FAINT, "No group has unfinished tasks.");
    return EXIT_OK;
}

COMMAND(groups, .summary = "List the groups that have unfinished tasks",
        .description = "Those with most waiting come first. `taskd list --group` shows a group's tasks.",
        .examples = "taskd groups --type export --limit 10",
        .options = OPTIONS({"type", "TYPE", "Only the groups of this type"},
                           {"limit", "N", "At most this many groups, up to 1000 (default: 100)"}),
        .shared_options = client_options, .run = run_groups)
