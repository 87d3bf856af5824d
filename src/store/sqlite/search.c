/*
 * A step of a scan takes its candidates from one index: the terms, the failures, or the bitmaps of finished
 * and unfinished tasks. It reads their records only if the index leaves the question open.
 */

#include "store/sqlite/readers.h"
#include "store/sqlite/rows.h"
#include "store/sqlite/span.h"
#include "store/sqlite/task_index.h"

/* The first five parameters, for `failures` and the tables of counts. */
#define CLASS_MATCHES                                                                                       \
    "(?1 IS NULL OR type = ?1) AND (?2 IS NULL OR executor = ?2) AND (?3 IS NULL OR owner = ?3) AND ?4 >> " \
    "state & 1"
#define CLASS_OF(filter) \
    TEXT((filter)->type), TEXT((filter)->executor), TEXT((filter)->owner), NUMBER((filter)->states)

/* From rows of span and bits, newest first. A span may have several rows, and is taken whole. */
static void add_spans(struct db *db, sqlite3_stmt *rows, struct candidates *candidates)
{
    size_t before = candidates->ids->len;
    for (uint64_t span = 0; db_next(db, rows);) {
        if (candidates->ids->len - before >= candidates->max && column_id(rows, 0) != span)
            break;
        span = column_id(rows, 0);
        for (uint64_t bits = column_id(rows, 1); bits; bits &= ~span_bit(span_last_id(span, bits))) {
            uint64_t id = span_last_id(span, bits);
            if (id >= candidates->lowest && id <= candidates->highest)
                g_array_append_val(candidates->ids, id);
        }
    }
    sqlite3_reset(rows);
    if (candidates->ids->len > before)
        candidates_trim(candidates);
}

/* `finished` is ordered by type, executor, owner and state, and then by id. There are few such classes. */
static void add_finished(struct db *db, const struct task_filter *filter, struct candidates *candidates)
{
    g_autoptr(sqlite3_stmt) classes = db_query(
        db, "SELECT type, executor, owner, state FROM finished_counts WHERE count AND " CLASS_MATCHES,
        CLASS_OF(filter));
    while (db_next(db, classes))
        add_spans(db,
                  db_query(db,
                           "SELECT span, bits FROM finished WHERE " SET_PREFIX
                           " AND span BETWEEN ?5 AND ?6 ORDER BY span DESC",
                           TEXT(column_text(classes, 0)), TEXT(column_text(classes, 1)),
                           TEXT(column_text(classes, 2)), NUMBER(column_id(classes, 3)),
                           NUMBER(span_of(candidates->lowest)), NUMBER(span_of(candidates->highest))),
                  candidates);
}

static void add_unfinished(struct db *db, struct candidates *candidates)
{
    add_spans(db,
              db_query(db, "SELECT span, bits FROM unfinished WHERE span BETWEEN ? AND ? ORDER BY span DESC",
                       NUMBER(span_of(candidates->lowest)), NUMBER(span_of(candidates->highest))),
              candidates);
}

static void scan_failures(struct db *db, struct scan *scan, struct candidates *candidates)
{
    g_autoptr(sqlite3_stmt) rows =
        db_query(db,
                 "SELECT id, " CLASS_MATCHES " AND ?5 IN (0, cause), cause, type, finished_at FROM failures"
                 " WHERE id BETWEEN ?6 AND ?7 ORDER BY id DESC LIMIT ?8",
                 CLASS_OF(&scan->filter), NUMBER(scan->filter.cause), NUMBER(candidates->lowest),
                 NUMBER(candidates->highest), NUMBER(candidates->max));
    while (db_next(db, rows)) {
        struct hit hit = {.id = column_id(rows, 0)};
        g_array_append_val(candidates->ids, hit.id);
        candidates->lowest = hit.id;
        if (!sqlite3_column_int(rows, 1))
            continue;
        hit.cause = column_id(rows, 2);
        hit.type = column_name(db, rows, 3);
        hit.finished_at = sqlite3_column_int64(rows, 4);
        g_array_append_val(scan->hits, hit);
    }
}

static void compare_record(struct db *db, struct scan *scan, uint64_t id)
{
    g_autoptr(stored_record) record = rows_get(db, id, 0);
    if (!record)
        return;
    bool is_final = state_is_final(record->state);
    if (!(scan->filter.states & (is_final ? 1U << record->state : UNFINISHED_STATES)) ||
        !filter_matches(&scan->filter, record))
        return;
    struct hit hit = {id, !is_final, scan->with_causes ? record_cause(record) : 0, record->type,
                      record->finished_at};
    g_array_append_val(scan->hits, hit);
}

static void scan_tasks(struct db *db, struct scan *scan, struct candidates *candidates)
{
    bool needs_record = filter_needs_record(&scan->filter);
    if (!terms_find(db, &scan->filter, candidates)) {
        add_finished(db, &scan->filter, candidates);
        if (needs_record && scan->filter.states & UNFINISHED_STATES)
            add_unfinished(db, candidates);
    }
    candidates_trim(candidates);
    for (unsigned i = 0; i < candidates->ids->len; i++) {
        struct hit hit = {.id = g_array_index(candidates->ids, uint64_t, i)};
        if (needs_record)
            compare_record(db, scan, hit.id);
        else
            g_array_append_val(scan->hits, hit);
    }
}

bool sqlite_scan(struct backend *backend, struct scan *scan, GError **error)
{
    const struct task_filter *filter = &scan->filter;
    struct db *db = readers_begin(backend);
    struct candidates candidates = candidates_for(scan);
    if (filter->batch) {
        int64_t total = db_number(db, "SELECT total FROM batches WHERE id = ?", NUMBER(filter->batch));
        candidates.lowest = MAX(candidates.lowest, filter->batch + 1);
        candidates.highest = MIN(candidates.highest, filter->batch + (uint64_t)total * ID_STEP);
    }
    if ((filter->cause || scan->with_causes) && !filter_needs_record(filter))
        scan_failures(db, scan, &candidates);
    else
        scan_tasks(db, scan, &candidates);
    candidates_finish(&candidates, scan);
    return readers_end(backend, db, error);
}

/* Counts. */

static struct hit latest_failure(struct db *db, const struct task_filter *filter, uint64_t cause)
{
    g_autoptr(sqlite3_stmt) row = db_query(
        db,
        "SELECT f.id, f.type, f.finished_at FROM (SELECT * FROM failure_counts WHERE cause = ?5 "
        "AND " CLASS_MATCHES
        ") c CROSS JOIN failures f ON f.id = (SELECT id FROM failures WHERE (cause, executor, owner, state) ="
        " (c.cause, c.executor, c.owner, c.state) ORDER BY finished_at DESC, id DESC)"
        " ORDER BY f.finished_at DESC, f.id DESC",
        CLASS_OF(filter), NUMBER(cause));
    if (!db_next(db, row))
        return (struct hit){.cause = cause, .type = ""};
    return (struct hit){column_id(row, 0), false, cause, column_name(db, row, 1),
                        sqlite3_column_int64(row, 2)};
}

#define CAUSES_OF(filter) NUMBER((filter)->cause), NUMBER((filter)->cause ?: INT64_MAX)
#define FROM_CAUSES "FROM failure_counts WHERE cause BETWEEN ?5 AND ?6 AND " CLASS_MATCHES

static void add_largest_causes(struct db *db, const struct count_request *request, struct tally *tally)
{
    const struct task_filter *filter = request->filter;
    g_autoptr(sqlite3_stmt) rows =
        db_query(db, "SELECT cause, sum(count) " FROM_CAUSES " GROUP BY cause ORDER BY 2 DESC LIMIT ?7",
                 CLASS_OF(filter), CAUSES_OF(filter), NUMBER(request->failures_max));
    while (db_next(db, rows)) {
        struct hit latest = latest_failure(db, filter, column_id(rows, 0));
        tally_add(tally, &latest, column_id(rows, 1));
    }
}

/* Those that have ended since the caller counted them. */
static uint64_t count_twice_counted(struct db *db, const struct count_request *request)
{
    uint64_t count = 0, span = 0, bits = 0;
    for (size_t i = 0; i < request->counted_length; i++) {
        uint64_t id = request->counted[i];
        if (span != span_of(id)) {
            span = span_of(id);
            bits = (uint64_t)db_number(db, "SELECT bits FROM unfinished WHERE span = ?", NUMBER(span));
        }
        if (!(bits & span_bit(id)))
            count += (uint64_t)db_number(db, "SELECT ? >> state & 1 FROM statuses WHERE id = ?",
                                         NUMBER(request->filter->states & FINAL_STATES), NUMBER(id));
    }
    return count;
}

bool sqlite_count(struct backend *backend, const struct count_request *request, struct tally *tally,
                  GError **error)
{
    const struct task_filter *filter = request->filter;
    struct db *db = readers_begin(backend);
    uint64_t count = tally->count - count_twice_counted(db, request);
    if (filter->cause)
        count +=
            (uint64_t)db_number(db, "SELECT sum(count) " FROM_CAUSES, CLASS_OF(filter), CAUSES_OF(filter));
    else
        count += (uint64_t)db_number(db, "SELECT sum(count) FROM finished_counts WHERE " CLASS_MATCHES,
                                     CLASS_OF(filter));
    if (tally->failures)
        add_largest_causes(db, request, tally);
    tally->count = count;
    return readers_end(backend, db, error);
}

/* Previews. */

static GBytes *read_blob_start(struct db *db, int64_t id)
{
    char start[PREVIEW_BYTES + 1];
    sqlite3_blob *blob = NULL;
    db_record(db, sqlite3_blob_open(db->handle, "main", "blobs", "data", id, false, &blob));
    int size = blob ? MIN(sqlite3_blob_bytes(blob), (int)sizeof start) : 0;
    if (blob)
        db_record(db, sqlite3_blob_read(blob, start, size, 0));
    sqlite3_blob_close(blob);
    return db->failure ? NULL : g_bytes_new(start, (size_t)size);
}

static GBytes *read_preview(struct db *db, uint64_t id)
{
    g_autoptr(sqlite3_stmt) row = db_query(db, "SELECT payload FROM tasks WHERE id = ?", NUMBER(id));
    if (!db_next(db, row))
        return NULL;
    if (sqlite3_column_type(row, 0) == SQLITE_INTEGER)
        return read_blob_start(db, sqlite3_column_int64(row, 0));
    const void *data = sqlite3_column_blob(row, 0);
    return g_bytes_new(data, (size_t)MIN(sqlite3_column_bytes(row, 0), PREVIEW_BYTES + 1));
}

bool sqlite_read_previews(struct backend *backend, GPtrArray *records, GError **error)
{
    struct db *db = readers_begin(backend);
    for (unsigned i = 0; i < records->len; i++) {
        struct record *record = records->pdata[i];
        record->payload = record->payload ?: read_preview(db, record->id);
    }
    return readers_end(backend, db, error);
}
