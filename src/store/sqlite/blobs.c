#include "store/sqlite/blobs.h"

#include "store/blob_cache.h"

bool blob_share(struct db *db, uint64_t id, int64_t users)
{
    db_run(db, "UPDATE blob_users SET count = count + ? WHERE id = ?", NUMBER(users), NUMBER(id));
    return sqlite3_changes(db->handle) > 0;
}

/* The padding keeps the data out of the table's own pages, where deleting a neighbour could leave a copy. */
struct value blob_put(struct db *db, uint64_t id, struct value bytes, int64_t users)
{
    if (!blob_share(db, id, users)) {
        db_run(db, "INSERT OR FAIL INTO blobs VALUES (?, zeroblob(4061), ?)", NUMBER(id), bytes);
        db_run(db, "INSERT OR FAIL INTO blob_users VALUES (?, ?)", NUMBER(id), NUMBER(users));
    }
    return (struct value)NUMBER(id);
}

void blobs_release(struct db *db, uint64_t first, uint64_t last, bool overwrite)
{
    if (!db_number(db, "SELECT 1 FROM blob_users"))
        return;
#define USED(column, table) \
    "SELECT " column " FROM " table " WHERE id BETWEEN ?1 AND ?2 AND typeof(" column ") = 'integer'"
    g_autoptr(sqlite3_stmt) rows = db_query(db,
                                            USED("payload", "tasks") " UNION ALL " USED(
                                                "fields", "tasks") " UNION ALL " USED("result", "statuses"),
                                            NUMBER(first), NUMBER(last));
    while (db_next(db, rows)) {
        uint64_t id = column_id(rows, 0);
        db_run(db, "DELETE FROM blob_users WHERE id = ? AND count = 1", NUMBER(id));
        if (blob_share(db, id, -1))
            continue;
        bool before = db_overwrite_deleted(db, overwrite);
        db_run(db, "DELETE FROM blobs WHERE id = ?", NUMBER(id));
        db_overwrite_deleted(db, before);
    }
}

static GBytes *copy_column(sqlite3_stmt *row, int column)
{
    const void *data = sqlite3_column_blob(row, column);
    return g_bytes_new(data, data ? (size_t)sqlite3_column_bytes(row, column) : 0);
}

struct request {
    struct db *db;
    uint64_t id;
};

static GBytes *load(void *context)
{
    const struct request *request = context;
    g_autoptr(sqlite3_stmt) row =
        db_query(request->db, "SELECT data FROM blobs WHERE id = ?", NUMBER(request->id));
    if (db_next(request->db, row))
        return copy_column(row, 0);
    db_record(request->db, SQLITE_CORRUPT);
    return NULL;
}

GBytes *column_bytes(struct db *db, sqlite3_stmt *row, int column)
{
    if (sqlite3_column_type(row, column) == SQLITE_INTEGER)
        return blob_cache_get(column_id(row, column), load, &(struct request){db, column_id(row, column)});
    return sqlite3_column_type(row, column) == SQLITE_NULL ? NULL : copy_column(row, column);
}
