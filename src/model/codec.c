#include "model/codec.h"

#include "model/field.h"
#include "model/wire.h"

#define CODEC_VERSION 2
/* The low bits of an entry's key, below its tag. They let a reader pass on an entry that it does not know. */
#define KEY_STRING 1
#define KEY_STATUS 2

static uint64_t key_of(const struct field *field)
{
    return field->tag << 2 | (field->changes ? KEY_STATUS : 0) | (field->type >= FIELD_NAME ? KEY_STRING : 0);
}

static bool is_among(uint64_t key, enum field_group groups)
{
    return groups & (key & KEY_STATUS ? FIELDS_STATUS : FIELDS_SUBMITTED);
}

static void put_value(GByteArray *out, const struct field *field, const void *object)
{
    if (field->type < FIELD_NAME) {
        wire_put_signed(out, field_get_number(field, object));
    } else if (field->type != FIELD_IDS) {
        wire_put_text(out, FIELD_AT(const char *, object, field));
    } else {
        const GArray *ids = FIELD_AT(GArray *, object, field);
        g_autoptr(GByteArray) packed = g_byte_array_sized_new(WIRE_NUMBER_MAX);
        for (guint i = 0; i < ids->len; i++)
            wire_put_number(packed, g_array_index(ids, uint64_t, i));
        wire_put_bytes(out, packed->data, packed->len);
    }
}

static void get_value(struct wire *in, const struct field *field, void *object)
{
    void **value = &FIELD_AT(void *, object, field);
    if (field->type < FIELD_NAME) {
        field_set_number(field, object, wire_get_signed(in));
    } else if (field->type == FIELD_NAME) {
        *value = (void *)wire_get_name(in);
    } else if (field->type != FIELD_IDS) {
        g_free(*value);
        *value = wire_get_text(in);
    } else {
        struct wire packed = wire_get_string(in);
        *value = g_array_set_size(*value ?: g_array_new(false, false, sizeof(uint64_t)), 0);
        while (packed.at != packed.end)
            g_array_append_vals(*value, &(uint64_t){wire_get_number(&packed)}, 1);
        in->damaged |= packed.damaged;
    }
}

/* Appends the entry that starts at `entry` to `out`, if that is not NULL. `in` stands behind its key. */
static void pass_entry(struct wire *in, const uint8_t *entry, uint64_t key, GByteArray *out)
{
    if (key & KEY_STRING)
        wire_get_string(in);
    else
        wire_get_number(in);
    if (out)
        g_byte_array_append(out, entry, (guint)(in->at - entry));
}

static void put_entries(GByteArray *out, const struct field *table, const void *object, GBytes *unknown,
                        enum field_group groups)
{
    for (uint64_t left = fields_present(table, object); left; left &= left - 1) {
        const struct field *field = table + __builtin_ctzll(left);
        if (field->tag && field_is_set(field, object) && is_among(key_of(field), groups)) {
            wire_put_number(out, key_of(field));
            put_value(out, field, object);
        }
    }
    struct wire in =
        unknown ? wire_over(g_bytes_get_data(unknown, NULL), g_bytes_get_size(unknown)) : (struct wire){0};
    for (const uint8_t *entry; (entry = in.at) != in.end;) {
        uint64_t key = wire_get_number(&in);
        pass_entry(&in, entry, key, is_among(key, groups) ? out : NULL);
    }
}

/* Up to the end of the input, or to the key 0. */
static void get_entries(struct wire *in, const struct field *table, void *object, GBytes **unknown)
{
    GByteArray *others = NULL;
    uint64_t key;
    for (const uint8_t *entry; (entry = in->at) != in->end && (key = wire_get_number(in));) {
        const struct field *field = table;
        while (field->size && (!field->tag || key_of(field) != key))
            field++;
        if (field->size) {
            get_value(in, field, object);
        } else {
            others = others ?: *unknown ? g_bytes_unref_to_array(*unknown) : g_byte_array_new();
            pass_entry(in, entry, key, others);
        }
    }
    if (others)
        *unknown = g_byte_array_free_to_bytes(others);
}

void codec_put_fields(GByteArray *out, const struct record *record, enum field_group groups)
{
    guint start = out->len;
    wire_put_number(out, CODEC_VERSION);
    put_entries(out, task_fields, record, record->unknown_fields, groups);
    if (out->len == start + 1)
        out->len = start;
}

bool codec_get_fields(const void *data, size_t size, struct record *record)
{
    struct wire in = wire_over(data, size);
    if (size && wire_get_number(&in) != CODEC_VERSION)
        return false;
    get_entries(&in, task_fields, record, &record->unknown_fields);
    return wire_ended_well(&in);
}

void codec_put_object(GByteArray *out, const struct field *table, const void *object)
{
    put_entries(out, table, object, NULL, FIELDS_SUBMITTED | FIELDS_STATUS);
}

bool codec_get_object(const void *data, size_t size, const struct field *table, void *object)
{
    struct wire in = wire_over(data, size);
    g_autoptr(GBytes) unknown = NULL;
    get_entries(&in, table, object, &unknown);
    return wire_ended_well(&in);
}

static void put_heading(GByteArray *out, size_t count)
{
    wire_put_number(out, CODEC_VERSION);
    wire_put_number(out, count);
}

/* Every item takes at least a byte, which bounds what damaged input can make us allocate. */
static uint32_t get_heading(struct wire *in, uint64_t *version)
{
    if (in->at == in->end)
        return 0;
    *version = wire_get_below(in, CODEC_VERSION + 1);
    return (uint32_t)wire_get_below(in, (uint64_t)(in->end - in->at));
}

void codec_put_attempts(GByteArray *out, const struct record *record)
{
    if (record->attempt_count)
        put_heading(out, record->attempt_count);
    for (uint32_t i = 0; i < record->attempt_count; i++) {
        const struct attempt *attempt = &record->attempts[i];
        wire_put_number(out, attempt->number);
        wire_put_number(out, attempt->outcome);
        wire_put_number(out, (uint64_t)attempt->started_at);
        wire_put_signed(out, (int64_t)((uint64_t)attempt->finished_at - (uint64_t)attempt->started_at));
        wire_put_text(out, attempt->thread);
        wire_put_text(out, attempt->plugin);
        wire_put_text(out, attempt->node);
        wire_put_text(out, attempt->error);
        put_entries(out, attempt_fields, attempt, attempt->unknown_fields, FIELDS_SUBMITTED | FIELDS_STATUS);
        wire_put_number(out, 0);
    }
}

bool codec_get_attempts(const void *data, size_t size, struct record *record)
{
    struct wire in = wire_over(data, size);
    uint64_t version = 0;
    record->attempt_count = get_heading(&in, &version);
    record->attempts = g_new0(struct attempt, record->attempt_count);
    for (uint32_t i = 0; i < record->attempt_count; i++) {
        struct attempt *attempt = &record->attempts[i];
        attempt->number = (uint32_t)wire_get_number(&in);
        attempt->outcome = (enum outcome)wire_get_below(&in, OUTCOME_COUNT);
        attempt->started_at = (int64_t)wire_get_number(&in);
        attempt->finished_at = (int64_t)((uint64_t)attempt->started_at + (uint64_t)wire_get_signed(&in));
        attempt->thread = wire_get_text(&in);
        attempt->plugin = wire_get_text(&in);
        attempt->node = wire_get_text(&in);
        attempt->error = wire_get_text(&in);
        in.damaged |= version > 1 && in.at == in.end;
        if (version > 1)
            get_entries(&in, attempt_fields, attempt, &attempt->unknown_fields);
    }
    return wire_ended_well(&in);
}

void codec_put_logs(GByteArray *out, const struct record *record)
{
    uint32_t count = record->attempt_count;
    while (count && !record->attempts[count - 1].log)
        count--;
    if (count)
        put_heading(out, count);
    for (uint32_t i = 0; i < count; i++) {
        size_t size = 0;
        const void *log = record->attempts[i].log ? g_bytes_get_data(record->attempts[i].log, &size) : NULL;
        wire_put_bytes(out, log, size);
    }
}

bool codec_get_logs(const void *data, size_t size, struct record *record)
{
    struct wire in = wire_over(data, size);
    uint32_t count = get_heading(&in, &(uint64_t){0});
    for (uint32_t i = 0; i < MIN(count, record->attempt_count); i++) {
        struct wire log = wire_get_string(&in);
        record->attempts[i].log = log.at != log.end ? g_bytes_new(log.at, (size_t)(log.end - log.at)) : NULL;
    }
    return wire_ended_well(&in);
}
