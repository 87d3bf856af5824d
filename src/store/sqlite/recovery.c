/* Reads the unfinished tasks in order of sequence: by id, with those retried by hand merged in. */
#include "store/sqlite/readers.h"
#include "store/sqlite/rows.h"
#include "store/sqlite/span.h"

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
