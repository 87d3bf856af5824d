#include "base/clock.h"
#include "cli/subject.h"

#define DEFAULT_LIMIT 50
#define PAGE_MAX 1000
#define PREVIEW_COLUMNS 40
#define NARROW_PREVIEW_COLUMNS 20

struct listing {
    bool as_json;
    table *rows;
    guint64 count;
};

/* On one line, so that indented JSON shows more than its first brace. */
static void add_preview(table *rows, const cJSON *task)
{
    g_autofree char *text = g_strdelimit(g_strdup(field_text(task, "preview")), "\t\r\n", ' ');
    g_autoptr(GString) line = g_string_new(g_strstrip(text));
    while (g_string_replace(line, "  ", " ", 0))
        continue;
    table_add(rows, STYLE_PLAIN, "%s%s", line->str, field_flag(task, "previewTruncated") ? "..." : "");
}

static table *table_for_tasks(void)
{
    g_autoptr(page) out = page_new(stdout);
    table *rows = table_new("ID|TYPE|STATE|EXECUTOR|>AGE|PAYLOAD|NOTE");
    if (out->columns < WIDE_COLUMNS)
        table_hide(rows, "EXECUTOR");
    table_limit(rows, "PAYLOAD", CLAMP(out->columns / 5, NARROW_PREVIEW_COLUMNS, PREVIEW_COLUMNS));
    return rows;
}

static void add_row(table *rows, const cJSON *task)
{
    const char *state = field_text(task, "state");
    table_add(rows, STYLE_PLAIN, "%s", field_text(task, "id"));
    table_add(rows, STYLE_PLAIN, "%s", field_text(task, "type"));
    table_add(rows, style_of_state(state), "%s", state);
    table_add(rows, STYLE_PLAIN, "%s", field_text(task, "executor"));
    table_add(rows, STYLE_PLAIN, "%s",
              brief_span((double)(clock_wall_ms() - field_instant(task, "submittedAt"))).text);
    add_preview(rows, task);
    const cJSON *attempts = field(task, "attempts");
    const char *failure = field_text(cJSON_GetArrayItem(attempts, cJSON_GetArraySize(attempts) - 1), "error");
    if (field(task, "progress") && !*subject_note(task))
        table_add(rows, STYLE_FAINT, "%.0f%%", field_number(task, "progress") * 100);
    else if (*failure && g_str_equal(state, "SCHEDULED"))
        table_add(rows, STYLE_FAINT, "retries %s: %s",
                  brief_distance(field_instant(task, "dueAt"), clock_wall_ms()).text, failure);
    else
        table_add(rows, STYLE_FAINT, "%s", subject_note(task));
}

/* Page by page, so that a million tasks take no more memory than a thousand. */
static void print_page(struct listing *listing, const cJSON *answer)
{
    const cJSON *task;
    cJSON_ArrayForEach (task, field(answer, "tasks")) {
        if (listing->as_json) {
            fputs(listing->count ? "," : "{\"tasks\":[", stdout);
            output_json(task);
        } else {
            add_row(listing->rows, task);
        }
        listing->count++;
    }
    g_autoptr(page) out = page_new(stdout);
    if (listing->count && !listing->as_json)
        table_flush(listing->rows, out);
}

static void print_end(const struct listing *listing, const char *cursor)
{
    g_autoptr(page) notes = page_new(stderr);
    if (listing->as_json) {
        g_autoptr(cJSON) next = cursor ? cJSON_CreateString(cursor) : cJSON_CreateNull();
        printf("%s],\"next\":", listing->count ? "" : "{\"tasks\":[");
        output_json(next);
        puts("}");
    } else if (cursor) {
        page_paragraph(notes, 0, STYLE_FAINT, "For older tasks add --cursor %s, or --all.", cursor);
    } else if (!listing->count) {
        page_paragraph(notes, 0, STYLE_FAINT, "No task matches.");
    }
}

static int run_list(const struct invocation *invocation)
{
    const char *typed = option_value(invocation, "limit");
    guint64 limit = option_given(invocation, "all") ? G_MAXUINT64 : DEFAULT_LIMIT;
    if (typed && option_given(invocation, "all"))
        return command_misused(invocation->command, "give either --limit or --all");
    if (typed && !g_ascii_string_to_unsigned(typed, 10, 1, G_MAXUINT64, &limit, NULL))
        return command_misused(invocation->command, "--limit %s: give a whole number from 1, or --all",
                               typed);

    g_autoptr(table) rows = table_for_tasks();
    struct listing listing = {invocation->json, .rows = rows};
    g_autofree char *cursor = g_strdup(option_value(invocation, "cursor"));
    do {
        g_autoptr(GError) error = NULL;
        g_autoptr(GString) path = g_string_new(NULL);
        g_string_printf(path, "/tasks?preview=true&limit=%d", (int)MIN(limit - listing.count, PAGE_MAX));
        if (!filter_add_to_query(path, invocation, &error))
            return client_fail(error);
        client_add_query(path, "cursor", cursor);
        g_autoptr(client_reply) reply = client_get(invocation->daemon, path->str, &error);
        if (!reply)
            return client_fail(error);
        print_page(&listing, reply->json);
        g_free(cursor);
        cursor = g_strdup(cJSON_GetStringValue(field(reply->json, "next")));
    } while (cursor && listing.count < limit);
    print_end(&listing, cursor);
    return EXIT_OK;
}

COMMAND(list, .summary = "List tasks, newest first",
        .description = "The note says why a task failed or why it is not running yet. The states are\n"
                       "SCHEDULED, WAITING, QUEUED, RUNNING, SUCCEEDED, FAILED, TIMED_OUT, CANCELLED\n"
                       "and DISCARDED, in any letter case.",
        .examples = "taskd list --state failed,timed_out\n"
                    "taskd list --context order=1234 --since yesterday\n"
                    "taskd list --type resize --all --json",
        .options = OPTIONS(FILTER_OPTIONS, {"limit", "N", "At most this many (default: 50)"},
                           {"all", NULL, "All that match"},
                           {"cursor", "CURSOR", "Go on where an earlier listing ended"}),
        .is_client = true, .run = run_list)
