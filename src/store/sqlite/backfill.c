#include "store/sqlite/backfill.h"

#include "store/sqlite/rows.h"

#define TASKS_PER_COMMIT 20000

/* Returns the id to go on from, or 0. */
static uint64_t index_some(struct task_index *index, uint64_t first)
{
    struct db *db = index->db;
    g_autoptr(sqlite3_stmt) rows =
        db_query(db,
                 "SELECT t.id FROM tasks t LEFT JOIN statuses s ON s.id = t.id"
                 " WHERE t.id >= ? AND (extras NOT NULL OR ? >> s.state & 1) ORDER BY t.id",
                 NUMBER(first), NUMBER(FAILED_STATES));
    for (int count = 0; db_next(db, rows); count++) {
        if (count == TASKS_PER_COMMIT)
            return column_id(rows, 0);
        g_autoptr(stored_record) record = rows_get(db, column_id(rows, 0), 0);
        if (!record)
            continue;
        terms_add(&index->terms, record, record->id, 1);
        terms_add_context(&index->terms, record->context, record->id, 1);
        task_index_add_failure(index, record->id, record);
    }
    return 0;
}

void backfill_indexes(struct task_index *index)
{
    struct db *db = index->db;
    for (uint64_t next; (next = (uint64_t)db_number(db, "SELECT unindexed_from FROM totals"));) {
        db_run(db, "BEGIN IMMEDIATE");
        next = index_some(index, next);
        terms_flush(&index->terms);
        db_run(db, "UPDATE totals SET unindexed_from = ?", NUMBER(next));
        db_run(db, "COMMIT");
        db_roll_back(db);
    }
}
