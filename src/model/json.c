#include "model/json.h"

#include <math.h>

#include "base/clock.h"
#include "base/id.h"
#include "model/field.h"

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

/* For text of our own, which needs no escapes. */
static inline void put_word(GString *out, const char *before, const char *word)
{
    put(out, before);
    put(out, "\"");
    put(out, word);
    put(out, "\"");
}

static inline void put_id(GString *out, const char *before, uint64_t id)
{
    put_word(out, before, id_format(id, (char[ID_TEXT_SIZE]){0}));
}

static void put_number(GString *out, const char *before, int64_t number)
{
    put(out, before);
    if (number >= 0 && number <= 9)
        put_bytes(out, &"0123456789"[number], 1);
    else
        g_string_append_printf(out, "%" G_GINT64_FORMAT, number);
}

static void put_pairs(GString *out, const char *lines)
{
    const char *before = "";
    put(out, "{");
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
    put(out, "}");
}

/* False if JSON cannot show it. */
static bool put_value(GString *out, const struct field *field, const void *object)
{
    int64_t number = field_get_number(field, object);
    void *pointer = field->type >= FIELD_NAME ? FIELD_AT(void *, object, field) : NULL;
    char text[MAX(INSTANT_TEXT_SIZE, G_ASCII_DTOSTR_BUF_SIZE)];
    switch (field->type) {
    case FIELD_FLAG:
        put(out, number ? "true" : "false");
        return true;
    case FIELD_INTEGER:
    case FIELD_DURATION:
        put_number(out, "", number);
        return true;
    case FIELD_INSTANT:
        put_word(out, "", instant_format(number, text));
        return true;
    case FIELD_ID:
        put_id(out, "", (uint64_t)number);
        return true;
    case FIELD_CHOICE:
        /* A newer node may have stored a choice that this one has no name for. */
        if ((uint64_t)number >= g_strv_length((char **)field->choices))
            return false;
        put_word(out, "", field->choices[number]);
        return true;
    case FIELD_FRACTION:
        put(out, g_ascii_formatd(text, sizeof text, "%.6g", FIELD_AT(double, object, field)));
        return isfinite(FIELD_AT(double, object, field));
    case FIELD_PAIRS:
        put_pairs(out, pointer);
        return true;
    case FIELD_IDS:
        for (guint i = 0; i < ((GArray *)pointer)->len; i++)
            put_id(out, i ? "," : "[", g_array_index((GArray *)pointer, uint64_t, i));
        put(out, "]");
        return ((GArray *)pointer)->len > 0;
    case FIELD_BYTES: {
        size_t size;
        const char *data = g_bytes_get_data(pointer, &size) ?: "";
        if (size > SHORT_RESULT_BYTES || !g_utf8_validate_len(data, size, NULL))
            return false;
        put_string(out, data, size);
        return true;
    }
    default:
        put_string(out, pointer ?: "", pointer ? strlen(pointer) : 0);
        return true;
    }
}

/* Leaves the object open. A table's first field is always shown. */
static void put_fields(GString *out, const struct field *table, const void *object, bool with_bytes)
{
    for (uint64_t left = fields_present(table, object); left; left &= left - 1) {
        const struct field *field = table + __builtin_ctzll(left);
        if (!field->json || (field->type == FIELD_BYTES && !with_bytes))
            continue;
        size_t start = out->len;
        put(out, field == table ? "{\"" : ",\"");
        put(out, field->json);
        put(out, "\":");
        if (!put_value(out, field, object))
            g_string_truncate(out, start);
    }
}

void object_write_json(GString *out, const struct field *table, const void *object)
{
    put_fields(out, table, object, true);
}

void record_write_json(GString *out, const struct record *record, bool with_result)
{
    put_fields(out, task_fields, record, with_result && record->state == STATE_SUCCEEDED);
    if (record->steps)
        steps_write_json(out, record->steps);
    put(out, ",\"attempts\":[");
    for (uint32_t i = 0; i < record->attempt_count; i++) {
        put_fields(out, attempt_fields, &record->attempts[i], false);
        put(out, i + 1 < record->attempt_count ? "}," : "}");
    }
    put(out, "]}");
}

void batch_write_json(GString *out, const struct batch_record *batch, bool with_tasks)
{
    put_id(out, "{\"id\":", batch->id);
    put_number(out, ",\"total\":", batch->total);
    bool done = true;
    const char *before = "";
    put(out, ",\"states\":{");
    for (enum task_state state = 0; state < STATE_COUNT; state++) {
        if (!batch->states[state])
            continue;
        done = done && state_is_final(state);
        put_word(out, before, state_name(state));
        put_number(out, ":", batch->states[state]);
        before = ",";
    }
    put(out, done ? "},\"done\":true" : "},\"done\":false");
    if (with_tasks) {
        put_number(out, ",\"accepted\":", batch->total);
        put(out, ",\"tasks\":[");
        for (uint32_t i = 1; i <= batch->total; i++)
            put_id(out, i > 1 ? "," : "", batch->id + i * ID_STEP);
        put(out, "]");
    }
    put(out, "}");
}

void json_write_string(GString *out, const char *text, size_t size)
{
    put_string(out, text, size);
}

void json_write_number(GString *out, const char *before, int64_t number)
{
    put_number(out, before, number);
}

void json_write_pairs(GString *out, const char *lines)
{
    put_pairs(out, lines);
}

void outcome_write_json(GString *out, const struct record *record)
{
    char id[ID_TEXT_SIZE];
    g_string_append(g_string_append(out, "{\"id\":\""), id_format(record->id, id));
    if (record->state == STATE_PRUNED) {
        g_string_append(out, "\",\"pruned\":true}\n");
        return;
    }
    g_string_append_c(g_string_append(g_string_append(out, "\",\"state\":\""), state_name(record->state)),
                      '"');
    if (record->state == STATE_SUCCEEDED) {
        size_t size = 0;
        const char *data = (record->result ? g_bytes_get_data(record->result, &size) : NULL) ?: "";
        g_autofree char *base64 =
            g_utf8_validate_len(data, size, NULL) ? NULL : g_base64_encode((const guchar *)data, size);
        g_string_append(out, base64 ? ",\"resultBase64\":" : ",\"result\":");
        json_write_string(out, base64 ?: data, base64 ? strlen(base64) : size);
    } else if (state_is_final(record->state)) {
        const char *error = record->error ?: state_name(record->state);
        json_write_string(g_string_append(out, ",\"error\":"), error, strlen(error));
    }
    g_string_append(out, "}\n");
}
