#include "store/sqlite/readers.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "store/sqlite/rows.h"
#include "store/sqlite/span.h"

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
    pthread_mutex_init(&readers->lock, NULL);
    pthread_cond_init(&readers->returned, NULL);
    readers->idle[0] = first;
    readers->idle_count = readers->open_count = 1;
    return true;
}

void readers_clear(struct readers *readers)
{
    pthread_mutex_lock(&readers->lock);
    while (readers->idle_count < readers->open_count)
        pthread_cond_wait(&readers->returned, &readers->lock);
    for (; readers->open_count > 0; readers->open_count--)
        db_close(readers->idle[--readers->idle_count]);
    pthread_mutex_unlock(&readers->lock);
}

static struct db *readers_borrow(struct backend *backend)
{
    struct readers *readers = CONTAINER_OF(backend, struct readers, backend);
    struct db *db = NULL;
    pthread_mutex_lock(&readers->lock);
    if (!readers->idle_count && readers->open_count < READERS_MAX && (db = open_reader(readers->path, NULL)))
        readers->open_count++;
    while (!db && !readers->idle_count)
        pthread_cond_wait(&readers->returned, &readers->lock);
    db = db ?: readers->idle[--readers->idle_count];
    pthread_mutex_unlock(&readers->lock);
    return db;
}

static bool readers_return(struct backend *backend, struct db *db, GError **error)
{
    struct readers *readers = CONTAINER_OF(backend, struct readers, backend);
    bool sound = db_check(db, error);
    pthread_mutex_lock(&readers->lock);
    readers->idle[readers->idle_count++] = db;
    pthread_cond_broadcast(&readers->returned);
    pthread_mutex_unlock(&readers->lock);
    return sound;
}

struct db *readers_begin(struct backend *backend)
{
    struct db *db = readers_borrow(backend);
    db_run(db, "BEGIN");
    return db;
}

bool readers_end(struct backend *backend, struct db *db, GError **error)
{
    db_roll_back(db);
    return readers_return(backend, db, error);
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

GBytes *sqlite_get_signal(struct backend *backend, uint64_t id, const char *name, GError **error)
{
    struct db *db = readers_borrow(backend);
    g_autoptr(GBytes) value = rows_get_signal(db, id, name);
    return readers_return(backend, db, error) ? g_steal_pointer(&value) : NULL;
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

GHashTable *sqlite_get_metadata(struct backend *backend, GError **error)
{
    g_autoptr(GHashTable) metadata = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    struct db *db = readers_borrow(backend);
    sqlite3_stmt *rows = db_query(db, "SELECT name, text FROM notes");
    while (db_next(db, rows))
        g_hash_table_insert(metadata, g_strdup(column_text(rows, 0)), g_strdup(column_text(rows, 1)));
    sqlite3_reset(rows);
    return readers_return(backend, db, error) ? g_steal_pointer(&metadata) : NULL;
}

GPtrArray *sqlite_get_schedules(struct backend *backend, UNUSED uint64_t *revision, bool *whole,
                                GError **error)
{
    struct db *db = readers_borrow(backend);
    g_autoptr(GPtrArray) schedules = rows_get_schedules(db);
    *whole = true;
    return readers_return(backend, db, error) ? g_steal_pointer(&schedules) : NULL;
}

/* In one transaction, so that the locks are taken and the upper pages read only once. */
static GPtrArray *get_each(struct backend *backend, const uint64_t *ids, size_t count,
                           enum record_parts parts, size_t bytes, bool with_gaps, GError **error)
{
    g_autoptr(GPtrArray) records = record_array_new();
    struct db *db = readers_borrow(backend);
    /* A statement that has a row and is not reset holds the transaction open. */
    sqlite3_stmt *snapshot = db_query(db, "SELECT 1 FROM totals");
    db_next(db, snapshot);
    for (size_t first = 0, end, weight = 0; first < count && weight < bytes; first = end) {
        /* Neighbours, such as the tasks of a batch, take one search between them. */
        for (end = first + 1; !with_gaps && end < count && ids[end] == ids[end - 1] + ID_STEP;)
            end++;
        g_autoptr(sqlite3_stmt) rows = rows_select(db, ids[first], ids[end - 1], parts);
        for (size_t i = first; i < end && weight < bytes; i++) {
            struct record *record = rows_next(db, rows);
            if (record || with_gaps)
                g_ptr_array_add(records, record);
            if (!record)
                break;
            weight += record_weight(record);
        }
    }
    sqlite3_reset(snapshot);
    return readers_return(backend, db, error) ? g_steal_pointer(&records) : NULL;
}

GPtrArray *sqlite_get_many(struct backend *backend, const uint64_t *ids, size_t count, GError **error)
{
    return get_each(backend, ids, count, 0, SIZE_MAX, false, error);
}

GPtrArray *sqlite_get_results(struct backend *backend, const GArray *ids, size_t bytes, GError **error)
{
    return get_each(backend, &g_array_index(ids, uint64_t, 0), ids->len, PART_RESULT, bytes, true, error);
}

GPtrArray *sqlite_get_ahead(struct backend *backend, const uint64_t *ids, size_t count, size_t bytes,
                            GError **error)
{
    return get_each(backend, ids, count, PARTS_TO_RUN, bytes, false, error);
}

/* Reads the unfinished tasks in order of sequence: by id, with those retried by hand merged in. */

struct walk {
    struct db *db;
    const struct store_recovery *recovery;
    sqlite3_stmt *reopened; /* sequence and id, in order */
    bool has_reopened;      /* `reopened` stands on a row */
};

static bool reopened_comes_before(const struct walk *walk, uint64_t id)
{
    return walk->has_reopened && column_id(walk->reopened, 0) < id;
}

static void visit_reopened_before(struct walk *walk, uint64_t id)
{
    for (; reopened_comes_before(walk, id); walk->has_reopened = db_next(walk->db, walk->reopened)) {
        g_autoptr(stored_record) record = rows_get(walk->db, column_id(walk->reopened, 1), 0);
        if (record)
            walk->recovery->task(record);
    }
}

/* A sequence is taken like an id, so it can never fall between neighbouring ids. */
static void visit_run(struct walk *walk, uint64_t span, uint64_t run)
{
    uint64_t first = span_first_id(span, run);
    visit_reopened_before(walk, first);
    g_autoptr(sqlite3_stmt) rows = rows_select(walk->db, first, span_last_id(span, run), 0);
    int missing = __builtin_popcountll(run);
    for (struct record *record; (record = rows_next(walk->db, rows)); missing--) {
        if (record->sequence == record->id)
            walk->recovery->task(record);
        record_free(record);
    }
    if (missing)
        db_record(walk->db, SQLITE_CORRUPT);
}

static void visit_tasks(struct db *db, const struct store_recovery *recovery)
{
    g_autoptr(sqlite3_stmt) reopened = db_query(
        db, "SELECT sequence, id FROM statuses WHERE sequence IS NOT NULL AND state < 4 ORDER BY sequence");
    struct walk walk = {db, recovery, reopened, db_next(db, reopened)};
    g_autoptr(sqlite3_stmt) spans = db_query(db, "SELECT span, bits FROM unfinished ORDER BY span");
    while (db_next(db, spans))
        for (uint64_t bits = column_id(spans, 1); bits;)
            visit_run(&walk, column_id(spans, 0), span_take_run(&bits));
    visit_reopened_before(&walk, UINT64_MAX);
}

static void visit_key_holds(struct db *db, void (*visit)(const struct record *))
{
    g_autoptr(sqlite3_stmt) ids = db_query(db, "SELECT id FROM key_holds");
    while (db_next(db, ids)) {
        g_autoptr(stored_record) record = rows_get(db, column_id(ids, 0), 0);
        if (record)
            visit(record);
    }
}

bool sqlite_recover(struct backend *backend, struct store_recovery *recovery, GError **error)
{
    struct db *db = readers_begin(backend);
    recovery->node = 0;
    recovery->last_id = (uint64_t)db_number(db, "SELECT last_id FROM totals");
    visit_key_holds(db, recovery->task);
    visit_tasks(db, recovery);
    return readers_end(backend, db, error);
}
