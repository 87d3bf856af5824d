#include "store/sqlite/key_holds.h"

#include "model/codec.h"
#include "store/sqlite/rows.h"

bool key_holds_has(struct db *db, uint64_t id)
{
    return db_number(db, "SELECT 1 FROM key_holds WHERE id = ?", NUMBER(id));
}

static void spare(struct task_index *index, uint64_t id, int64_t count)
{
    g_autoptr(GArray) ids = g_array_append_val(g_array_new(false, false, sizeof id), id);
    task_index_hold(index, ids, count);
}

void key_holds_add(struct task_index *index, uint64_t id)
{
    db_run(index->db, "INSERT INTO key_holds VALUES (?)", NUMBER(id));
    spare(index, id, 1);
}

void key_holds_remove(struct task_index *index, uint64_t id)
{
    if (db_number(index->db, "DELETE FROM key_holds WHERE id = ? RETURNING 1", NUMBER(id)))
        spare(index, id, -1);
}

void key_holds_release(struct task_index *index, uint64_t id)
{
    g_autoptr(stored_record) record = rows_get(index->db, id, 0);
    if (!record)
        return;
    g_autoptr(GByteArray) fields = g_byte_array_new();
    record->holds_key = false;
    codec_put_fields(fields, record, FIELDS_STATUS);
    db_run(index->db, "UPDATE statuses SET fields = ? WHERE id = ?",
           BLOB(fields->len ? fields->data : NULL, fields->len), NUMBER(id));
    key_holds_remove(index, id);
}

void key_holds_visit(struct db *db, void (*visit)(const struct record *))
{
    g_autoptr(sqlite3_stmt) ids = db_query(db, "SELECT id FROM key_holds");
    while (db_next(db, ids)) {
        g_autoptr(stored_record) record = rows_get(db, column_id(ids, 0), 0);
        if (record)
            visit(record);
    }
}
