#include "task/record_json.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/id.h"

/* Every object opens with a member that is always there, so the others start with a comma. */
#define MEMBER(name) ",\"" name "\":"

/* A record is dozens of short pieces, and GLib's call for each would cost more than all the rest. */
static inline void put_bytes(GString *out, const char *bytes, size_t size)
{
    size_t length = out->len;
    if (length + size >= out->allocated_len)
        g_string_set_size(out, length + size);
    *(char *)mempcpy(out->str + length, bytes, size) = '\0';
    out->len = length + size;
}

static inline void put(GString *out, const char *text)
{
    put_bytes(out, text, strlen(text));
}

static inline bool is_plain(unsigned char byte)
{
    return byte >= ' ' && byte != '"' && byte != '\\';
}

static void put_escaped(GString *out, const char *text, size_t size)
{
    size_t plain = 0;
    for (size_t i = 0; i < size; i++) {
        unsigned char byte = (unsigned char)text[i];
        if (is_plain(byte))
            continue;
        put_bytes(out, text + plain, i - plain);
        plain = i + 1;
        if (byte >= ' ' || byte == '\n') {
            const char escape[] = {'\\', (char)(byte == '\n' ? 'n' : byte)};
            put_bytes(out, escape, sizeof escape);
        } else {
            const char escape[] = {'\\', 'u', '0', '0', "01"[byte >> 4], "0123456789abcdef"[byte & 15]};
            put_bytes(out, escape, sizeof escape);
        }
    }
    put_bytes(out, text + plain, size - plain);
}

/* A handler's error can hold any bytes. */
static void put_string(GString *out, const char *text, size_t size)
{
    size_t plain = 0;
    while (plain < size && is_plain((unsigned char)text[plain]) && !(text[plain] & 0x80))
        plain++;
    put(out, "\"");
    put_bytes(out, text, plain);
    if (plain < size) {
        g_autofree char *valid = g_utf8_make_valid(text + plain, (gssize)(size - plain));
        put_escaped(out, valid, strlen(valid));
    }
    put(out, "\"");
}

static inline void put_text(GString *out, const char *member, const char *text)
{
    if (!text)
        return;
    put(out, member);
    put_string(out, text, strlen(text));
}

/* For text of our own, which needs no escapes. */
static inline void put_word(GString *out, const char *member, const char *word)
{
    put(out, member);
    put(out, "\"");
    put(out, word);
    put(out, "\"");
}

static inline void put_id(GString *out, const char *member, uint64_t id)
{
    char text[ID_TEXT_SIZE];
    if (id)
        put_word(out, member, id_format(id, text));
}

static inline void put_instant(GString *out, const char *member, int64_t wall_ms)
{
    char text[INSTANT_TEXT_SIZE];
    if (wall_ms)
        put_word(out, member, instant_format(wall_ms, text));
}

static void put_number(GString *out, const char *member, int64_t number)
{
    put(out, member);
    if (number >= 0 && number <= 9)
        put_bytes(out, &"0123456789"[number], 1);
    else
        g_string_append_printf(out, "%" G_GINT64_FORMAT, number);
}

static void put_context(GString *out, const char *lines)
{
    const char *before = MEMBER("context") "{";
    for (const char *line = lines, *end; *line; line = end + (*end != '\0')) {
        end = strchrnul(line, '\n');
        const char *equals = memchr(line, '=', (size_t)(end - line));
        if (!equals)
            continue;
        put(out, before);
        put_string(out, line, (size_t)(equals - line));
        put(out, ":");
        put_string(out, equals + 1, (size_t)(end - equals - 1));
        before = ",";
    }
    if (!before[1])
        put(out, "}");
}

static void put_relations(GString *out, const struct record *record)
{
    put_text(out, MEMBER("owner"), record->owner);
    put_text(out, MEMBER("key"), record->key);
    put_text(out, MEMBER("then"), record->then);
    put_text(out, MEMBER("onFailure"), record->on_failure);
    put_id(out, MEMBER("batch"), record->batch);
    put_id(out, MEMBER("parent"), record->parent);
    if (record->after && record->after->len) {
        for (guint i = 0; i < record->after->len; i++)
            put_id(out, i ? "," : MEMBER("after") "[", g_array_index(record->after, uint64_t, i));
        put(out, "]");
    }
    if (record->context)
        put_context(out, record->context);
}

static void put_result(GString *out, GBytes *result)
{
    size_t size = 0;
    const char *data = result ? g_bytes_get_data(result, &size) : NULL;
    if (!result || size > SHORT_RESULT_BYTES || (size && !g_utf8_validate_len(data, size, NULL)))
        return;
    put(out, MEMBER("result") "\"");
    put_escaped(out, size ? data : "", size);
    put(out, "\"");
}

static void put_attempt(GString *out, const struct attempt *attempt)
{
    put_number(out, "{\"number\":", attempt->number);
    put_text(out, MEMBER("thread"), attempt->thread);
    put_text(out, MEMBER("plugin"), attempt->plugin);
    put_text(out, MEMBER("node"), attempt->node);
    put_instant(out, MEMBER("startedAt"), attempt->started_at);
    put_instant(out, MEMBER("finishedAt"), attempt->finished_at);
    put_word(out, MEMBER("outcome"), outcome_name(attempt->outcome));
    put_text(out, MEMBER("error"), attempt->error);
    if (attempt->has_exit_code)
        put_number(out, MEMBER("exitCode"), attempt->exit_code);
    put(out, "}");
}

void record_write_json(GString *out, const struct record *record, bool with_result)
{
    put_id(out, "{\"id\":", record->id);
    put_text(out, MEMBER("type"), record->type);
    put_text(out, MEMBER("executor"), record->executor);
    put_word(out, MEMBER("state"), state_name(record->state));
    put_number(out, MEMBER("priority"), record->priority);
    put_instant(out, MEMBER("submittedAt"), record->submitted_at);
    put_instant(out, MEMBER("dueAt"), record->due_at);
    put_instant(out, MEMBER("finishedAt"), record->finished_at);
    if (record->timeout_ms)
        put_number(out, MEMBER("timeoutMs"), record->timeout_ms);
    put_relations(out, record);
    put_text(out, MEMBER("reason"), record->reason);
    if (record->has_progress && isfinite(record->progress)) {
        char text[G_ASCII_DTOSTR_BUF_SIZE];
        put(out, MEMBER("progress"));
        put(out, g_ascii_formatd(text, sizeof text, "%.6g", record->progress));
    }
    put_text(out, MEMBER("error"), record->error);
    if (with_result && record->state == STATE_SUCCEEDED)
        put_result(out, record->result);
    put(out, MEMBER("attempts") "[");
    for (uint32_t i = 0; i < record->attempt_count; i++) {
        if (i)
            put(out, ",");
        put_attempt(out, &record->attempts[i]);
    }
    put(out, "]}");
}

void batch_write_json(GString *out, const struct batch_record *batch, bool with_tasks)
{
    put_id(out, "{\"id\":", batch->id);
    put_number(out, MEMBER("total"), batch->total);
    bool done = true;
    const char *before = "";
    put(out, MEMBER("states") "{");
    for (enum task_state state = 0; state < STATE_COUNT; state++) {
        if (!batch->states[state])
            continue;
        done = done && state_is_final(state);
        put_word(out, before, state_name(state));
        put_number(out, ":", batch->states[state]);
        before = ",";
    }
    put(out, done ? "}" MEMBER("done") "true" : "}" MEMBER("done") "false");
    if (with_tasks) {
        put_number(out, MEMBER("accepted"), batch->total);
        put(out, MEMBER("tasks") "[");
        for (uint32_t i = 1; i <= batch->total; i++)
            put_id(out, i > 1 ? "," : "", batch->id + i * ID_STEP);
        put(out, "]");
    }
    put(out, "}");
}
