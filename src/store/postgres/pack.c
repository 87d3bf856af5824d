#include "store/postgres/pack.h"

#include <string.h>

#define WORD sizeof(uint32_t)
#define DIGEST_SIZE 32
#define NULL_LENGTH UINT32_MAX
/* Dimensions, whether there are NULLs, the items' type, their count, and the first index. */
#define ARRAY_HEADING_WORDS 5
#define ARRAY_COUNT_WORD 3

static void write_word(uint8_t *at, uint32_t value)
{
    value = GUINT32_TO_BE(value);
    memcpy(at, &value, WORD);
}

static int64_t read_number(const void *data, size_t size)
{
    const uint8_t *bytes = data;
    uint64_t value = size > 0 && bytes[0] >= 0x80 ? UINT64_MAX : 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | bytes[i];
    return (int64_t)value;
}

static uint8_t *reserve(struct pack *pack, size_t size)
{
    if (pack->size + size > pack->room) {
        pack->room = MAX(pack->room * 2, pack->size + size + 256);
        pack->bytes = g_realloc(pack->bytes, pack->room);
    }
    pack->size += size;
    return pack->bytes + pack->size - size;
}

static void put_word(struct pack *pack, uint32_t value)
{
    write_word(reserve(pack, WORD), value);
}

static void put_heading(struct pack *pack, Oid type, uint32_t length)
{
    struct pack_level *level = &pack->levels[pack->depth];
    level->count++;
    if (!level->is_array)
        put_word(pack, type);
    put_word(pack, length);
}

static void put_value(struct pack *pack, Oid type, const void *data, size_t size)
{
    put_heading(pack, type, (uint32_t)size);
    if (size > 0)
        memcpy(reserve(pack, size), data, size);
}

void pack_clear(struct pack *pack)
{
    g_free(pack->bytes);
    *pack = (struct pack){0};
}

void pack_null(struct pack *pack, Oid type)
{
    put_heading(pack, type, NULL_LENGTH);
}

void pack_bool(struct pack *pack, bool value)
{
    put_value(pack, OID_BOOL, &(uint8_t){value}, 1);
}

void pack_int(struct pack *pack, int32_t value)
{
    put_value(pack, OID_INT, &(int32_t){GINT32_TO_BE(value)}, sizeof value);
}

void pack_bigint(struct pack *pack, int64_t value)
{
    put_value(pack, OID_BIGINT, &(int64_t){GINT64_TO_BE(value)}, sizeof value);
}

void pack_data(struct pack *pack, const void *data, size_t size)
{
    put_value(pack, OID_BYTEA, data, size);
}

void pack_optional_bigint(struct pack *pack, int64_t value)
{
    if (value)
        pack_bigint(pack, value);
    else
        pack_null(pack, OID_BIGINT);
}

void pack_text(struct pack *pack, const char *text)
{
    if (!text) {
        pack_null(pack, OID_TEXT);
        return;
    }
    g_autofree char *mended = g_utf8_validate(text, -1, NULL) ? NULL : g_utf8_make_valid(text, -1);
    text = mended ? mended : text;
    put_value(pack, OID_TEXT, text, strlen(text));
}

void pack_string_as_data(struct pack *pack, const char *text)
{
    if (text)
        pack_data(pack, text, strlen(text));
    else
        pack_null(pack, OID_BYTEA);
}

static void sha256(const char *text, uint8_t digest[DIGEST_SIZE])
{
    g_autoptr(GChecksum) hash = g_checksum_new(G_CHECKSUM_SHA256);
    g_checksum_update(hash, (const uint8_t *)text, -1);
    g_checksum_get_digest(hash, digest, &(size_t){DIGEST_SIZE});
}

void pack_digest(struct pack *pack, const char *text)
{
    if (!text) {
        pack_null(pack, OID_BYTEA);
        return;
    }
    uint8_t digest[DIGEST_SIZE];
    sha256(text, digest);
    pack_data(pack, digest, sizeof digest);
}

void pack_group(struct pack *pack, const char *name)
{
    uint8_t digest[DIGEST_SIZE] = {0};
    if (name)
        sha256(name, digest);
    pack_bigint(pack, read_number(digest, sizeof(int64_t)) & INT64_MAX);
}

void pack_bytes(struct pack *pack, GBytes *bytes)
{
    if (bytes)
        pack_data(pack, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
    else
        pack_null(pack, OID_BYTEA);
}

static void begin(struct pack *pack, Oid type, bool is_array)
{
    put_heading(pack, type, 0);
    INVARIANT(pack->depth + 1 < PACK_DEPTH);
    pack->levels[++pack->depth] = (struct pack_level){.start = pack->size, .is_array = is_array};
}

void pack_begin_row(struct pack *pack, Oid type)
{
    begin(pack, type, false);
    put_word(pack, 0);
}

void pack_begin_typed_array(struct pack *pack, Oid type, Oid item_type)
{
    begin(pack, type, true);
    const uint32_t heading[ARRAY_HEADING_WORDS] = {1, 0, item_type, 0, 1};
    for (size_t i = 0; i < ARRAY_HEADING_WORDS; i++)
        put_word(pack, heading[i]);
}

void pack_begin_array(struct pack *pack, Oid item_type)
{
    /* The server works out the type of an argument that is an array of rows. */
    pack_begin_typed_array(pack,
                           item_type == OID_BIGINT  ? OID_BIGINTS
                           : item_type == OID_TEXT  ? OID_TEXTS
                           : item_type == OID_BYTEA ? OID_BYTEAS
                                                    : InvalidOid,
                           item_type);
}

void pack_end(struct pack *pack)
{
    const struct pack_level *level = &pack->levels[pack->depth--];
    uint8_t *start = pack->bytes + level->start;
    write_word(start - WORD, (uint32_t)(pack->size - level->start));
    write_word(start + (level->is_array ? ARRAY_COUNT_WORD * WORD : 0), level->count);
}

void pack_append(struct pack *pack, struct pack *from)
{
    pack->levels[pack->depth].count++;
    memcpy(reserve(pack, from->size), from->bytes, from->size);
    pack_clear(from);
}

void pack_ids(struct pack *pack, const GArray *ids)
{
    if (!ids) {
        pack_null(pack, OID_BIGINTS);
        return;
    }
    pack_begin_array(pack, OID_BIGINT);
    for (guint i = 0; i < ids->len; i++)
        pack_bigint(pack, g_array_index(ids, int64_t, i));
    pack_end(pack);
}

void pack_json(struct pack *pack, const cJSON *json)
{
    g_autofree char *text = cJSON_PrintUnformatted(json);
    pack_text(pack, text);
}

void pack_arguments(const struct pack *pack, struct arguments *arguments)
{
    arguments->count = pack ? (int)pack->levels[0].count : 0;
    INVARIANT(arguments->count <= PACK_ARGUMENTS);
    size_t at = 0;
    for (int i = 0; i < arguments->count; i++) {
        int length = (int)read_number(pack->bytes + at + WORD, WORD);
        arguments->types[i] = (Oid)read_number(pack->bytes + at, WORD);
        at += 2 * WORD;
        arguments->values[i] = length < 0 ? NULL : (const char *)pack->bytes + at;
        arguments->lengths[i] = MAX(length, 0);
        arguments->formats[i] = 1;
        at += (size_t)arguments->lengths[i];
    }
}

bool cell_is_null(struct row row, int column)
{
    return column < 0 || PQgetisnull(row.result, row.number, column);
}

const char *cell_data(struct row row, int column)
{
    return cell_is_null(row, column) ? NULL : PQgetvalue(row.result, row.number, column);
}

size_t cell_size(struct row row, int column)
{
    return column < 0 ? 0 : (size_t)PQgetlength(row.result, row.number, column);
}

int64_t cell_number(struct row row, int column)
{
    const char *data = cell_data(row, column);
    return data ? read_number(data, cell_size(row, column)) : 0;
}

GArray *cell_numbers(struct row row, int column)
{
    const char *data = cell_data(row, column);
    if (!data)
        return NULL;
    GArray *numbers = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    for (size_t at = ARRAY_HEADING_WORDS * WORD; at < cell_size(row, column);) {
        size_t length = (size_t)MAX(read_number(data + at, WORD), 0);
        int64_t number = read_number(data + at + WORD, length);
        g_array_append_val(numbers, number);
        at += WORD + length;
    }
    return numbers;
}

GArray *column_numbers(const PGresult *result)
{
    GArray *numbers = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    for (struct row row = {result, 0}; row.number < PQntuples(result); row.number++) {
        int64_t number = cell_number(row, 0);
        g_array_append_val(numbers, number);
    }
    return numbers;
}
