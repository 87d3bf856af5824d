#include "store/sqlite/readers.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "store/sqlite/rows.h"
#include "store/sqlite/span.h"
#include "store/sqlite/task_index.h"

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

static struct db *readers_borrow(struct backend *backend)
{
    struct readers *readers = CONTAINER_OF(backend, struct readers, backend);
    struct db *db = g_async_queue_try_pop(readers->idle);
    if (!db && (++readers->open_count > READERS_MAX || !(db = open_reader(readers->path, NULL))))
        readers->open_count--;
    return db ?: g_async_queue_pop(readers->idle);
}

/* False if anything failed on it. It will be borrowed first, since its cache is most likely valid. */
static bool readers_return(struct backend *backend, struct db *db, GError **error)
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
    for (size_t i = 0, weight = 0; i < count && weight < bytes; i++) {
        struct record *record = rows_get(db, ids[i], parts);
        weight += record ? record_weight(record) : 0;
        if (record || with_gaps)
            g_ptr_array_add(records, record);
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

/*
 * `finished` is ordered by a prefix (type, executor, owner and state) and then by id, and there are few
 * prefixes. So a listing steps from prefix to prefix and takes the newest ids of each that matches. A batch
 * is a range of ids. The cost follows the number of prefixes and the limit, never the number of tasks.
 */

struct search {
    struct db *db;
    const struct task_filter *filter;
    uint64_t lowest; /* ids, inclusive */
    uint64_t highest;
    size_t wanted;
    GArray *ids; /* the newest so far, newest first */
};

static bool matches(const struct task_filter *filter, const struct record *record)
{
    return state_is_final(record->state) && (!filter->states || filter->states & 1U << record->state) &&
           (!filter->type || filter->type == record->type) &&
           (!filter->executor || filter->executor == record->executor) &&
           (!filter->owner || filter->owner == record->owner);
}

/* `prefix` is a record with only those four fields. */
static bool next_prefix(struct db *db, struct record *prefix)
{
    g_autoptr(sqlite3_stmt) row = db_query(db,
                                           "SELECT type, executor, owner, state FROM finished"
                                           " WHERE (type, executor, owner, state) >= (?, ?, ?, ? + 1)"
                                           " ORDER BY type, executor, owner, state",
                                           PREFIX_OF(prefix));
    if (!db_next(db, row))
        return false;
    prefix->type = column_name(db, row, 0);
    prefix->executor = column_name(db, row, 1);
    prefix->owner = column_name(db, row, 2);
    prefix->state = (enum task_state)sqlite3_column_int(row, 3);
    if (prefix->state >= STATE_COUNT)
        db_record(db, SQLITE_CORRUPT);
    return !db->failure;
}

static int newest_first(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a < b) - (a > b);
}

static void search_prefix(struct search *search, const struct record *prefix)
{
    GArray *ids = search->ids;
    uint64_t lowest =
        ids->len == search->wanted ? g_array_index(ids, uint64_t, ids->len - 1) + 1 : search->lowest;
    g_autoptr(sqlite3_stmt) rows = db_query(
        search->db,
        "SELECT span, bits FROM finished WHERE " SET_PREFIX " AND span BETWEEN ?5 AND ?6 ORDER BY span DESC",
        PREFIX_OF(prefix), NUMBER(span_of(lowest)), NUMBER(span_of(search->highest)));
    size_t before = ids->len;
    /* A span may have several rows, and is taken whole. */
    for (uint64_t span = 0; db_next(search->db, rows);) {
        if (ids->len - before >= search->wanted && column_id(rows, 0) != span)
            break;
        span = column_id(rows, 0);
        for (uint64_t bits = column_id(rows, 1); bits; bits &= bits - 1) {
            uint64_t id = span_first_id(span, bits);
            if (id >= lowest && id <= search->highest)
                g_array_append_val(ids, id);
        }
    }
    if (ids->len > before) {
        g_array_sort(ids, newest_first);
        g_array_set_size(ids, (guint)MIN(ids->len, search->wanted));
    }
}

/* Returns whether there may be more below `search->highest`, which it lowers. */
static bool add_page(struct search *search, GPtrArray *records)
{
    g_array_set_size(search->ids, 0);
    struct record prefix = {.type = "", .executor = ""};
    while (next_prefix(search->db, &prefix))
        if (matches(search->filter, &prefix))
            search_prefix(search, &prefix);

    for (guint i = 0; i < search->ids->len; i++) {
        uint64_t id = g_array_index(search->ids, uint64_t, i);
        g_autoptr(stored_record) record = id <= search->highest ? rows_get(search->db, id, 0) : NULL;
        search->highest = id - 1;
        if (record && matches(search->filter, record))
            g_ptr_array_add(records, g_steal_pointer(&record));
    }
    return search->ids->len == search->wanted;
}

GPtrArray *sqlite_list(struct backend *backend, const struct task_filter *filter, size_t limit,
                       GError **error)
{
    g_autoptr(GPtrArray) records = record_array_new();
    g_autoptr(GArray) ids = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    struct db *db = readers_borrow(backend);
    struct search search = {db, filter, 1, filter->before ? filter->before - 1 : INT64_MAX, limit, ids};
    if (filter->batch) {
        uint64_t total =
            (uint64_t)db_number(db, "SELECT total FROM batches WHERE id = ?", NUMBER(filter->batch));
        search.lowest = filter->batch + ID_STEP;
        search.highest = MIN(search.highest, filter->batch + total * ID_STEP);
    }
    /* Tasks may be pruned or reopened between finding and reading them, and a short page means the end. */
    while (search.wanted > 0 && add_page(&search, records))
        search.wanted = limit - records->len;
    return readers_return(backend, db, error) ? g_steal_pointer(&records) : NULL;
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

bool sqlite_recover(struct backend *backend, struct store_recovery *recovery, GError **error)
{
    struct db *db = readers_borrow(backend);
    db_run(db, "BEGIN");
    recovery->node = 0;
    recovery->last_id = (uint64_t)db_number(db, "SELECT last_id FROM totals");
    visit_tasks(db, recovery);
    db_roll_back(db);
    return readers_return(backend, db, error);
}
