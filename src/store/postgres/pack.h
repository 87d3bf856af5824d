/* Values in PostgreSQL's binary form: a statement's arguments, and the cells of its result. */
#pragma once

#include <cJSON.h>
#include <libpq-fe.h>

#include "base/base.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PGresult, PQclear)

enum { OID_BOOL = 16, OID_BYTEA = 17, OID_BIGINT = 20, OID_INT = 23, OID_TEXT = 25 };
enum { OID_BYTEAS = 1001, OID_TEXTS = 1009, OID_BIGINTS = 1016 };

#define PACK_DEPTH 6

/* Zero it. Arguments are packed as a row's fields are: type, length, bytes. An array's items have no type. */
struct pack {
    uint8_t *bytes;
    size_t size;
    size_t room;
    int depth;
    struct pack_level {
        size_t start;
        uint32_t count;
        bool is_array;
    } levels[PACK_DEPTH];
};

void pack_clear(struct pack *pack);
#define AUTO_PACK __attribute__((cleanup(pack_clear))) struct pack

void pack_null(struct pack *pack, Oid type);
void pack_bool(struct pack *pack, bool value);
void pack_int(struct pack *pack, int32_t value);
void pack_bigint(struct pack *pack, int64_t value);
void pack_data(struct pack *pack, const void *data, size_t size);

/* These pack NULL for 0 or NULL. */
void pack_optional_bigint(struct pack *pack, int64_t value);
/* What is not UTF-8 is replaced. */
void pack_text(struct pack *pack, const char *text);
void pack_string_as_data(struct pack *pack, const char *text);
/* Its SHA-256. */
void pack_digest(struct pack *pack, const char *text);
/* As the column group_id: 0 for NULL. */
void pack_group(struct pack *pack, const char *name);
void pack_bytes(struct pack *pack, GBytes *bytes);
void pack_ids(struct pack *pack, const GArray *ids);
/* As text. */
void pack_json(struct pack *pack, const cJSON *json);

void pack_begin_row(struct pack *pack, Oid type);
void pack_begin_array(struct pack *pack, Oid item_type);
/* For an array of rows inside a row. */
void pack_begin_typed_array(struct pack *pack, Oid type, Oid item_type);
void pack_end(struct pack *pack);
/* Moves the one value that `from` holds. */
void pack_append(struct pack *pack, struct pack *from);

#define PACK_ARGUMENTS 20

struct arguments {
    int count;
    Oid types[PACK_ARGUMENTS];
    const char *values[PACK_ARGUMENTS];
    int lengths[PACK_ARGUMENTS];
    int formats[PACK_ARGUMENTS];
};

/* They point into the pack. */
void pack_arguments(const struct pack *pack, struct arguments *arguments);

/* A cell that is NULL, or whose column is -1, reads as 0 or NULL. */
struct row {
    const PGresult *result;
    int number;
};

bool cell_is_null(struct row row, int column);
/* Of any width; a boolean too. */
int64_t cell_number(struct row row, int column);
/* Borrowed, and followed by a NUL. */
const char *cell_data(struct row row, int column);
size_t cell_size(struct row row, int column);
/* An array of int or bigint, as uint64_t. */
GArray *cell_numbers(struct row row, int column);
/* The first column, as uint64_t. */
GArray *column_numbers(const PGresult *result);
