/*
 * The daemon gives an attempt's log whole, and cuts the middle out of a long one. To follow it, this keeps
 * its offset as a count of the bytes that the handler has written, which the note in the gap lets it work
 * out.
 */

#include <unistd.h>

#include "base/error.h"
#include "cli/subject.h"

#define POLL_MS 250
#define GAP_START "\n[... "
#define GAP_END " bytes left out ...]\n"
/* Both ends of a cut log are equally long, so its note starts within this many bytes before the middle. */
#define GAP_REACH 40

struct reader {
    client *daemon;
    FILE *stream;
    bool json, raw, following;
    int attempt;
    uint64_t offset;
    bool mid_line;
};

struct gap {
    size_t start, end; /* of its note */
    uint64_t left_out;
};

static void print_text(struct reader *reader, const char *bytes, size_t size)
{
    if (!size)
        return;
    if (reader->json) {
        g_autofree char *text = g_utf8_make_valid(bytes, (gssize)size);
        g_autoptr(cJSON) json = cJSON_CreateObject();
        cJSON_AddNumberToObject(json, "attempt", reader->attempt);
        cJSON_AddStringToObject(json, "log", text);
        output_json_line(json);
    } else if (reader->raw) {
        fwrite(bytes, 1, size, stdout);
    } else {
        output_escaped(reader->stream, bytes, size);
        reader->mid_line = bytes[size - 1] != '\n';
    }
    fflush(stdout);
}

static void end_line(struct reader *reader)
{
    if (reader->mid_line)
        print_text(reader, "\n", 1);
}

static struct gap find_gap(const GString *log)
{
    for (size_t at = log->len / 2 - MIN(log->len / 2, GAP_REACH); at < log->len / 2; at++) {
        if (!g_str_has_prefix(log->str + at, GAP_START))
            continue;
        char *rest;
        uint64_t left_out = g_ascii_strtoull(log->str + at + strlen(GAP_START), &rest, 10);
        if (g_str_has_prefix(rest, GAP_END))
            return (struct gap){at, (size_t)(rest - log->str) + strlen(GAP_END), left_out};
    }
    return (struct gap){0};
}

/* The rest of a character may be yet to come. */
static size_t without_partial_character(const GString *log)
{
    const char *end = log->str + log->len, *last = g_utf8_find_prev_char(log->str, end);
    bool partial = last && *last && g_utf8_get_char_validated(last, end - last) == (gunichar)-2;
    return partial ? (size_t)(last - log->str) : log->len;
}

static void print_unseen(struct reader *reader, const GString *log, bool growing)
{
    struct gap gap = find_gap(log);
    size_t size = growing ? without_partial_character(log) : log->len;
    uint64_t tail_offset = gap.start + gap.left_out;
    g_autoptr(GString) unseen = g_string_new(NULL);
    if (reader->offset < gap.start) {
        g_string_append_len(unseen, log->str + reader->offset, (gssize)(gap.start - reader->offset));
        reader->offset = gap.start;
    }
    if (reader->offset < tail_offset) {
        g_string_append_printf(unseen, GAP_START "%" G_GUINT64_FORMAT GAP_END, tail_offset - reader->offset);
        reader->offset = tail_offset;
    }
    uint64_t from = gap.end + (reader->offset - tail_offset);
    if (from < size) {
        g_string_append_len(unseen, log->str + from, (gssize)(size - from));
        reader->offset += size - from;
    }
    print_text(reader, unseen->str, unseen->len);
}

static bool print_attempt(struct reader *reader, const cJSON *task, int number, bool growing, GError **error)
{
    g_autoptr(GString) path = client_path("/tasks/", field_text(task, "id"), "/log");
    g_string_append_printf(path, "?attempt=%d", number);
    g_autoptr(client_reply) reply = client_get(reader->daemon, path->str, error);
    if (!reply)
        return false;
    if (number != reader->attempt) {
        end_line(reader);
        reader->attempt = number;
        reader->offset = 0;
        g_autoptr(page) notes = page_new(stderr);
        if (notes->live && (number > 1 || cJSON_GetArraySize(field(task, "attempts")) > 1))
            page_paragraph(notes, 0, STYLE_FAINT, "Attempt %d:", number);
    }
    print_unseen(reader, reply->body, growing);
    return true;
}

static bool print_attempts(struct reader *reader, const cJSON *task, int only, GError **error)
{
    if (only && !reader->following)
        return print_attempt(reader, task, only, false, error);
    const cJSON *attempt;
    cJSON_ArrayForEach (attempt, field(task, "attempts")) {
        int number = (int)field_number(attempt, "number");
        bool growing = reader->following && !field(attempt, "finishedAt");
        if (number >= MAX(reader->attempt, only) && !print_attempt(reader, task, number, growing, error))
            return false;
    }
    return true;
}

void print_log_to_stderr(client *daemon, const cJSON *task)
{
    g_autoptr(GError) error = NULL;
    struct reader reader = {.daemon = daemon, .stream = stderr};
    bool printed = print_attempts(&reader, task, 0, &error);
    end_line(&reader);
    if (!printed)
        client_fail(error);
}

static int follow(struct reader *reader, cJSON **task, int first)
{
    for (;;) {
        g_autoptr(GError) error = NULL;
        /* If the daemon is away, the next reading waits for it. */
        if (!print_attempts(reader, *task, first, &error) &&
            (error->code != ERROR_UNAVAILABLE || subject_is_final(*task)))
            return client_fail(error);
        if (subject_is_final(*task))
            break;
        g_clear_error(&error);
        if (!subject_refresh(reader->daemon, task, POLL_MS, NO_DEADLINE, &error))
            return client_fail(error);
    }
    end_line(reader);
    if (subject_succeeded(*task))
        return EXIT_OK;
    subject_print_line(stderr, *task);
    return EXIT_FAILED;
}

static int run_log(const struct invocation *invocation)
{
    const char *typed = option_value(invocation, "attempt");
    gint64 attempt = 0;
    if (typed && !g_ascii_string_to_signed(typed, 10, 1, INT_MAX, &attempt, NULL))
        return command_misused(invocation->command, "--attempt %s: give a whole number from 1", typed);
    g_autoptr(GError) error = NULL;
    g_autoptr(cJSON) task = subject_read(invocation->daemon, invocation->operands[0], &error);
    if (!task)
        return client_fail(error);
    if (subject_is_batch(task))
        return command_fail(EXIT_FAILED, "a batch has no log; `taskd list --batch %s` shows its tasks",
                            field_text(task, "id"));

    struct reader reader = {
        .daemon = invocation->daemon,
        .stream = stdout,
        .json = invocation->json,
        .raw = option_given(invocation, "raw") && !isatty(STDOUT_FILENO),
        .following = option_given(invocation, "follow"),
    };
    if (reader.following)
        return follow(&reader, &task, (int)attempt);
    bool printed = print_attempts(&reader, task, (int)attempt, &error);
    end_line(&reader);
    return printed ? EXIT_OK : client_fail(error);
}

COMMAND(log, .summary = "Print what a task has logged", .usage = "ID", .min_operands = 1, .max_operands = 1,
        .description = "The logs of its attempts, oldest first, with control characters escaped.\n"
                       "With --follow the exit status is 1 unless the task succeeds.",
        .examples = "taskd log 0KX3M9T2A7Q1C --attempt 2\n"
                    "taskd log \"$(taskd submit backup)\" --follow",
        .options = OPTIONS({"follow", NULL, "Keep printing until the task is final"},
                           {"attempt", "N", "Only this attempt; with --follow, from this one on"},
                           {"raw", NULL, "The exact bytes, to a file or a pipe"}),
        .is_client = true, .run = run_log)
