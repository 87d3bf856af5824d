#include "store/sqlite/readers.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "store/sqlite/rows.h"

#define READERS_MAX 6

/* Every commit empties a reader's cache, so a large one would be no use. */
static struct db *open_reader(const char *path, GError **error)
{
    g_autoptr(db_connection) db = db_open(path, false);
    db_script(db, "PRAGMA cache_size = -128; SELECT 1 FROM totals");
    return db_check(db, error) ? g_steal_pointer(&db) : NULL;
}

bool readers_init(struct readers *readers, const char *path, GError **error)
{
    struct db *first = open_reader(path, error);
    if (!first)
        return false;
    readers->path = path;
    readers->idle = g_async_queue_new();
    readers->open_count = 1;
    g_async_queue_push(readers->idle, first);
    return true;
}

void readers_clear(struct readers *readers)
{
    for (; readers->open_count > 0; readers->open_count--)
        db_close(g_async_queue_pop(readers->idle));
    g_clear_pointer(&readers->idle, g_async_queue_unref);
}

struct db *readers_borrow(struct backend *backend)
{
    struct readers *readers = CONTAINER_OF(backend, struct readers, backend);
    struct db *db = g_async_queue_try_pop(readers->idle);
    if (!db && (++readers->open_count > READERS_MAX || !(db = open_reader(readers->path, NULL))))
        readers->open_count--;
    return db ?: g_async_queue_pop(readers->idle);
}

/* The connection returned last is borrowed first, since its cache is the most likely to be valid. */
bool readers_return(struct backend *backend, struct db *db, GError **error)
{
    bool sound = db_check(db, error);
    g_async_queue_push_front(CONTAINER_OF(backend, struct readers, backend)->idle, db);
    return sound;
}

static bool not_found(const char *what, uint64_t id, GError **error)
{
    char text[ID_TEXT_SIZE];
    return error_set(error, ERROR_NOT_FOUND, "there is no %s %s; finished ones are kept only for a time",
                     what, id_format(id, text));
}

struct record *sqlite_get(struct backend *backend, uint64_t id, enum record_parts parts, GError **error)
{
    struct db *db = readers_borrow(backend);
    struct record *record = rows_get(db, id, parts);
    if (readers_return(backend, db, error) && !record)
        not_found("task", id, error);
    return record;
}

bool sqlite_get_batch(struct backend *backend, uint64_t id, struct batch_record *batch, GError **error)
{
    struct db *db = readers_borrow(backend);
    sqlite3_stmt *row = db_query(db, "SELECT " BATCH_COLUMNS " FROM batches WHERE id = ?", NUMBER(id));
    bool found = rows_next_batch(db, row, batch);
    sqlite3_reset(row);
    return readers_return(backend, db, error) && (found || not_found("batch", id, error));
}

bool sqlite_get_idempotency(struct backend *backend, struct idempotency *idempotency, GError **error)
{
    struct db *db = readers_borrow(backend);
    sqlite3_stmt *row =
        db_query(db, "SELECT id, fingerprint FROM idempotency WHERE key = ? AND expires_at > ?",
                 TEXT(idempotency->key), NUMBER(clock_wall_ms()));
    bool found = rows_next_idempotency(db, row, idempotency);
    sqlite3_reset(row);
    return readers_return(backend, db, error) &&
           (found || error_set(error, ERROR_NOT_FOUND, "that idempotency key is not known"));
}

GHashTable *sqlite_get_notes(struct backend *backend, GError **error)
{
    g_autoptr(GHashTable) notes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    struct db *db = readers_borrow(backend);
    sqlite3_stmt *rows = db_query(db, "SELECT name, text FROM notes");
    while (db_next(db, rows))
        g_hash_table_insert(notes, g_strdup(column_text(rows, 0)), g_strdup(column_text(rows, 1)));
    sqlite3_reset(rows);
    return readers_return(backend, db, error) ? g_steal_pointer(&notes) : NULL;
}

/* In one transaction, so that the locks are taken and the upper pages read only once. */
static GPtrArray *get_each(struct backend *backend, const uint64_t *ids, size_t count,
                           enum record_parts parts, size_t bytes, GError **error)
{
    g_autoptr(GPtrArray) records = record_array_new();
    struct db *db = readers_borrow(backend);
    /* A statement that has a row and is not reset holds the transaction open. */
    sqlite3_stmt *snapshot = db_query(db, "SELECT 1 FROM totals");
    db_next(db, snapshot);
    for (size_t i = 0, weight = 0; i < count && weight < bytes; i++) {
        struct record *record = rows_get(db, ids[i], parts);
        if (record) {
            weight += record_weight(record);
            g_ptr_array_add(records, record);
        }
    }
    sqlite3_reset(snapshot);
    return readers_return(backend, db, error) ? g_steal_pointer(&records) : NULL;
}

GPtrArray *sqlite_get_many(struct backend *backend, const uint64_t *ids, size_t count, GError **error)
{
    return get_each(backend, ids, count, 0, SIZE_MAX, error);
}

GPtrArray *sqlite_get_ahead(struct backend *backend, const uint64_t *ids, size_t count, size_t bytes,
                            GError **error)
{
    return get_each(backend, ids, count, PART_PAYLOAD | PART_LOGS, bytes, error);
}
