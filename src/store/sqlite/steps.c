#include "store/sqlite/steps.h"

#include "store/sqlite/rows.h"

static void hold_children(struct task_index *index, const struct step *step, int64_t count)
{
    g_autoptr(GArray) ids = step_children(step);
    g_array_prepend_vals(ids, &step->batch, step->batch != 0);
    task_index_hold(index, ids, count);
}

/* A step has its children from when it is first stored. */
void step_rows_put(struct task_index *index, uint64_t task, const struct step *step)
{
    struct db *db = index->db;
    bool holds = step_has_children(step);
    if (holds && !db_number(db, "SELECT holds FROM steps WHERE task = ? AND signal = 0 AND name = ?",
                            NUMBER(task), TEXT(step->name)))
        hold_children(index, step, 1);
    g_autoptr(GBytes) head = step_encode(step);
    db_run(db, "INSERT INTO steps VALUES (?, 0, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET head = ?4, value = ?5",
           NUMBER(task), TEXT(step->name), NUMBER(holds), db_bytes(head), db_bytes(step->value));
}

void step_rows_release_children(struct task_index *index, uint64_t first, uint64_t last)
{
    struct db *db = index->db;
    g_autoptr(sqlite3_stmt) rows = db_query(
        db, "SELECT name, head FROM steps WHERE task BETWEEN ? AND ? AND holds", NUMBER(first), NUMBER(last));
    bool any = false;
    for (struct step *step; (step = rows_next_step(db, rows)); step_free(step), any = true)
        hold_children(index, step, -1);
    if (any)
        db_run(db, "UPDATE steps SET holds = 0 WHERE task BETWEEN ? AND ? AND holds", NUMBER(first),
               NUMBER(last));
}

static bool has_signal(struct db *db, uint64_t task, const char *name)
{
    return db_number(db, "SELECT 1 FROM steps WHERE task = ? AND signal = 1 AND name = ?", NUMBER(task),
                     TEXT(name));
}

bool signal_rows_refuse(struct task_index *index, uint64_t task, const struct step *signal)
{
    return !task_index_is_unfinished(index, task) || has_signal(index->db, task, signal->name) ||
           db_number(index->db,
                     "SELECT count(*) >= ? OR total(length(value)) + ? > ? FROM steps"
                     " WHERE task = ? AND signal = 1",
                     NUMBER(SIGNALS_MAX), NUMBER(g_bytes_get_size(signal->value)), NUMBER(STEPS_BYTES_MAX),
                     NUMBER(task));
}

void signal_rows_put(struct db *db, uint64_t task, const struct step *signal)
{
    db_run(db, "INSERT OR FAIL INTO steps VALUES (?, 1, ?, 0, NULL, ?)", NUMBER(task), TEXT(signal->name),
           db_bytes(signal->value));
}

bool signal_rows_wake(struct db *db, const struct change *change)
{
    g_autoptr(stored_record) stored = change->kind == CHANGE_SIGNAL ? rows_get(db, change->id, 0) : NULL;
    const struct record *record = change->kind == CHANGE_UPDATE ? change->record : stored;
    if (!record || !record_is_suspended(record) || record->suspended_kind != STEP_SIGNAL ||
        !has_signal(db, record->id, record->suspended_in))
        return false;
    db_run(db, "UPDATE statuses SET state = ?, due_at = 0 WHERE id = ?", NUMBER(STATE_QUEUED),
           NUMBER(record->id));
    return true;
}
