/*
 * One SQLite connection, for one thread at a time.
 *
 * Its first failure sticks: from then on statements do nothing and find no rows, until `db_check` takes the
 * failure away. So a caller checks once, at the end of its work.
 */
#pragma once

#include <sqlite3.h>

#include "base/base.h"

#define LOCK_TIMEOUT_MS 1000

struct db {
    sqlite3 *handle;
    char *path;
    int failure; /* an extended result code, or SQLITE_OK */
    char *failure_text;
    bool overwrites;
    GHashTable *statements; /* by the address of their SQL */
    GHashTable *names;      /* those interned so far, which spares readers GLib's global lock */
};

/* Never creates the file. If it cannot be opened, the connection comes back failed. */
struct db *db_open(const char *path, bool writable);
void db_close(struct db *db);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(sqlite3_stmt, sqlite3_reset)
typedef struct db db_connection;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(db_connection, db_close)

/* Records a result code of SQLite's, if it is a failure. */
void db_record(struct db *db, int code);
void db_fail(struct db *db, int code, const char *text);
/* Turns the failure, if there is one, into ERROR_UNAVAILABLE and forgets it. */
bool db_check(struct db *db, GError **error);

/* For SQL that is not worth keeping prepared. */
void db_script(struct db *db, const char *sql);
/* Works on a failed connection too. */
void db_roll_back(struct db *db);
/* Whether freed pages are zeroed, which costs as much as writing them. Returns the earlier choice. */
bool db_overwrite_deleted(struct db *db, bool overwrite);

/* A parameter. What it points to is not copied. */
struct value {
    int type;
    int64_t number; /* or the size */
    const void *data;
};

/* clang-format off */
#define NUMBER(value) {SQLITE_INTEGER, (int64_t)(value), NULL}
#define NUMBER_IF(condition, value) {(condition) ? SQLITE_INTEGER : SQLITE_NULL, (int64_t)(value), NULL}
/* A NULL pointer is SQL's NULL. */
#define TEXT(text) {SQLITE_TEXT, -1, (text)}
#define BLOB(data, size) {SQLITE_BLOB, (int64_t)(size), (data)}
/* clang-format on */
struct value db_bytes(GBytes *bytes);

#define VALUES(...) \
    (const struct value[]){{0}, __VA_ARGS__}, G_N_ELEMENTS(((struct value[]){{0}, __VA_ARGS__}))

/* `sql` must be a constant: it is prepared once. Hold the statement in a g_autoptr, which resets it. */
#define db_query(db, sql, ...) db_bind(db, sql, VALUES(__VA_ARGS__))
/* Runs a statement that gives no rows. */
#define db_run(db, sql, ...) db_finish(db, db_query(db, sql, __VA_ARGS__))
/* The first column of the first row, or 0. */
#define db_number(db, sql, ...) db_first_number(db, db_query(db, sql, __VA_ARGS__))

/* `values[0]` is not used, since parameters count from 1. */
sqlite3_stmt *db_bind(struct db *db, const char *sql, const struct value *values, size_t count);
void db_rebind(struct db *db, sqlite3_stmt *statement, int index, const struct value *value);
bool db_next(struct db *db, sqlite3_stmt *statement);
void db_finish(struct db *db, sqlite3_stmt *statement);
int64_t db_first_number(struct db *db, sqlite3_stmt *statement);

static inline uint64_t column_id(sqlite3_stmt *row, int column)
{
    return (uint64_t)sqlite3_column_int64(row, column);
}

static inline const char *column_text(sqlite3_stmt *row, int column)
{
    return (const char *)sqlite3_column_text(row, column);
}

/* Interned. NULL for NULL and for empty text. */
const char *column_name(struct db *db, sqlite3_stmt *row, int column);
