#include "store/sqlite/changes.h"

#include "base/clock.h"
#include "base/id.h"
#include "model/codec.h"

/* A failed task that holds its key has a row in `key_holds`, and counts in `holds` so that it is not pruned.
 */

static bool key_holds_has(struct db *db, uint64_t id)
{
    return db_number(db, "SELECT 1 FROM key_holds WHERE id = ?", NUMBER(id));
}

static void key_holds_add(struct task_index *index, uint64_t id)
{
    db_run(index->db, "INSERT INTO key_holds VALUES (?)", NUMBER(id));
    task_index_hold_one(index, id, 1);
}

/* Harmless for a task that holds none. Its record stays as it is. */
static void key_holds_remove(struct task_index *index, uint64_t id)
{
    if (db_number(index->db, "DELETE FROM key_holds WHERE id = ? RETURNING 1", NUMBER(id)))
        task_index_hold_one(index, id, -1);
}

static void key_holds_release(struct task_index *index, uint64_t id)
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

/* Steps and signals, a row for each. A suspended task is WAITING, and QUEUED once its signal is there. */

/* A step has its children from when it is first stored. */
static void step_rows_put(struct task_index *index, uint64_t task, const struct step *step)
{
    struct db *db = index->db;
    bool holds = step_has_children(step);
    if (holds && !db_number(db, "SELECT holds FROM steps WHERE task = ? AND signal = 0 AND name = ?",
                            NUMBER(task), TEXT(step->name)))
        task_index_hold_children(index, step, 1);
    g_autoptr(GBytes) head = step_encode(step);
    db_run(db, "INSERT INTO steps VALUES (?, 0, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET head = ?4, value = ?5",
           NUMBER(task), TEXT(step->name), NUMBER(holds), db_bytes(head), db_bytes(step->value));
}

static bool has_signal(struct db *db, uint64_t task, const char *name)
{
    return db_number(db, "SELECT 1 FROM steps WHERE task = ? AND signal = 1 AND name = ?", NUMBER(task),
                     TEXT(name));
}

static bool signal_rows_refuse(struct task_index *index, uint64_t task, const struct step *signal)
{
    return !task_index_is_unfinished(index, task) || has_signal(index->db, task, signal->name) ||
           db_number(index->db,
                     "SELECT count(*) >= ? OR total(length(value)) + ? > ? FROM steps"
                     " WHERE task = ? AND signal = 1",
                     NUMBER(SIGNALS_MAX), NUMBER(g_bytes_get_size(signal->value)), NUMBER(STEPS_BYTES_MAX),
                     NUMBER(task));
}

static void signal_rows_put(struct db *db, uint64_t task, const struct step *signal)
{
    db_run(db, "INSERT OR FAIL INTO steps VALUES (?, 1, ?, 0, NULL, ?)", NUMBER(task), TEXT(signal->name),
           db_bytes(signal->value));
}

bool change_wakes_task(struct db *db, const struct change *change)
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

/* Tasks, batches and the rest. */

static int64_t stored_state(struct db *db, uint64_t id)
{
    return db_number(db, "SELECT state FROM statuses WHERE id = ?", NUMBER(id));
}

bool change_conflicts(struct task_index *index, const struct change *change)
{
    switch (change->kind) {
    case CHANGE_REOPEN:
        return stored_state(index->db, change->record->id) <= STATE_SUCCEEDED;
    case CHANGE_RELEASE_KEY:
        return !key_holds_has(index->db, change->id);
    case CHANGE_ERASE:
        return stored_state(index->db, change->id) < STATE_SUCCEEDED ||
               task_index_is_held(index, change->id, key_holds_has(index->db, change->id));
    case CHANGE_ADD_IDEMPOTENCY:
        return db_number(index->db, "SELECT expires_at FROM idempotency WHERE key = ?",
                         TEXT(change->idempotency->key)) > clock_wall_ms();
    case CHANGE_SIGNAL:
        return signal_rows_refuse(index, change->id, change->step);
    default:
        return false;
    }
}

/* Whether the task counts in `holds` for each of its `after`. */
static bool holds_parents(const struct record *record)
{
    return record->blocked && !state_is_final(record->state);
}

static void hold_parents(struct task_index *index, const struct record *record, int64_t count)
{
    task_index_hold(index, record->after, count);
    if (record->gather)
        task_index_hold_members(index, record->after, count);
}

static void insert(struct task_index *index, struct row_writer *rows, const struct record *record)
{
    rows_insert_task(rows, record);
    task_index_add(index, record->id, record);
    if (record->holds_key)
        key_holds_add(index, record->id);
    terms_add(&index->terms, record, record->id, 1);
    terms_add_context(&index->terms, record->context, record->id, 1);
    if (holds_parents(record))
        hold_parents(index, record, 1);
}

/* Until the last part, a row in `drafts` hides the tasks, and has them deleted if that part never comes. */
bool change_insert_members(struct row_writer *rows, const struct change *batch, struct store_write *write)
{
    size_t start = write->progress, end = start;
    size_t bytes = 0, bytes_max = write->must_persist ? SIZE_MAX : COMMIT_BYTES / 2;
    FOR_SLICES (slice, batch->slices) {
        size_t from = end, stop = slice->first + slice->count;
        if (from >= stop || bytes >= bytes_max)
            continue;
        for (; end < stop && bytes < bytes_max; end++)
            bytes += 2 * BARE_ROW_BYTES + batch->lines[end].size;
        bytes += record_weight(&slice->record) - sizeof slice->record;
        rows_insert_members(rows, slice, batch->lines, from, end);
    }
    uint64_t id = batch->record->batch;
    if (end < batch->count)
        db_run(rows->db, "REPLACE INTO drafts VALUES (?, ?)", NUMBER(id), NUMBER(id + end * ID_STEP));
    else if (start > 0)
        db_run(rows->db, "DELETE FROM drafts WHERE id = ?", NUMBER(id));
    write->progress = end < batch->count ? end : 0;
    return end == batch->count;
}

void change_delete_drafts(struct db *db, uint64_t only)
{
    bool before = db_overwrite_deleted(db, false);
    g_autoptr(sqlite3_stmt) drafts =
        db_query(db, "DELETE FROM drafts WHERE ? IN (0, id) RETURNING id, last_id", NUMBER(only));
    while (db_next(db, drafts))
        rows_delete(db, column_id(drafts, 0), column_id(drafts, 1), false);
    db_overwrite_deleted(db, before);
}

static void insert_batch(struct task_index *index, const struct change *change)
{
    const struct record *pattern = change->record;
    db_run(index->db, "INSERT INTO batches VALUES (?, ?, ?, 0, 0, 0, 0, 0, ?)", NUMBER(pattern->batch),
           TEXT(pattern->owner), NUMBER(change->count), NUMBER_IF(change->count == 0, pattern->submitted_at));
    terms_add_context(&index->terms, pattern->context, pattern->batch + ID_STEP, change->count);
    int64_t holders = 0; /* among neighbouring slices with the same `after` */
    FOR_SLICES (slice, change->slices) {
        for (size_t i = 1; i <= slice->count; i++)
            task_index_add(index, pattern->batch + (slice->first + i) * ID_STEP, &slice->record);
        terms_add(&index->terms, &slice->record, pattern->batch + (slice->first + 1) * ID_STEP, slice->count);
        holders += holds_parents(&slice->record) ? (int64_t)slice->count : 0;
        if (holders && (slice + 1 == slice_end || slice[1].record.after != slice->record.after ||
                        slice[1].record.gather != slice->record.gather)) {
            hold_parents(index, &slice->record, holders);
            holders = 0;
        }
    }
    index->totals.batches++;
    index->totals.last_id = MAX(index->totals.last_id, pattern->batch);
    index->oldest_batch = MIN(index->oldest_batch, pattern->submitted_at);
}

static void update(struct task_index *index, struct row_writer *rows, const struct record *record)
{
    if (!task_index_is_unfinished(index, record->id))
        return;
    rows_write_status(rows, record->id, record, CHANGE_UPDATE);
    if (!state_is_final(record->state))
        return;
    task_index_finish(index, record);
    if (record->holds_key)
        key_holds_add(index, record->id);
    if (record->state == STATE_SUCCEEDED && record->steps && record->steps->has_children)
        task_index_release_children(index, record->id, record->id);
    if (record->after &&
        db_number(index->db, "SELECT blocked FROM statuses WHERE id = ?", NUMBER(record->id)))
        hold_parents(index, record, -1);
}

static void end(struct task_index *index, const struct change *change)
{
    g_autoptr(stored_record) record = rows_get(index->db, change->id, 0);
    if (!record || state_is_final(record->state))
        return;
    INVARIANT(state_is_final(change->state));
    db_run(index->db,
           "INSERT INTO statuses (id, state, finished_at, error) VALUES (?, ?, ?, ?)"
           " ON CONFLICT (id) DO UPDATE SET state = ?2, finished_at = ?3, error = ?4",
           NUMBER(change->id), NUMBER(change->state), NUMBER(change->at), TEXT(change->text));
    if (holds_parents(record))
        hold_parents(index, record, -1);
    record_end(record, change->state, change->text, change->at);
    task_index_finish(index, record);
}

static void unblock(struct task_index *index, const struct change *change)
{
    g_autoptr(stored_record) record = rows_get(index->db, change->id, 0);
    if (!record || !holds_parents(record))
        return;
    if (record->inherits)
        rows_inherit(index->db, record->id, g_array_index(record->after, uint64_t, 0), change->payload);
    if (record->gather) {
        rows_inherit(index->db, record->id, change->source, change->payload);
        index->totals.last_id = MAX(index->totals.last_id, change->source);
    }
    db_run(index->db, "UPDATE statuses SET blocked = 0 WHERE id = ?", NUMBER(change->id));
    hold_parents(index, record, -1);
}

static void reopen(struct task_index *index, struct row_writer *rows, const struct record *record)
{
    g_autoptr(stored_record) stored = rows_get(index->db, record->id, 0);
    if (!stored)
        return;
    if (stored->holds_key)
        key_holds_remove(index, record->id);
    task_index_reopen(index, stored);
    rows_write_status(rows, record->id, record, CHANGE_REOPEN);
    index->totals.last_id = MAX(index->totals.last_id, record->sequence);
    if (holds_parents(record))
        hold_parents(index, stored, 1);
    if (state_is_final(record->state))
        task_index_finish(index, record);
}

static void erase(struct task_index *index, uint64_t id)
{
    g_autoptr(stored_record) stored = rows_get(index->db, id, 0);
    if (stored && stored->holds_key)
        key_holds_remove(index, id);
    if (stored)
        task_index_erase(index, stored);
}

static void add_idempotency(struct task_index *index, const struct idempotency *idempotency)
{
    int64_t expires_at = clock_wall_ms() + IDEMPOTENCY_MS;
    db_run(index->db,
           "INSERT OR FAIL INTO idempotency VALUES (?, ?, ?, ?)"
           " ON CONFLICT DO UPDATE SET id = ?2, fingerprint = ?3, expires_at = ?4",
           TEXT(idempotency->key), NUMBER(idempotency->id), BLOB(idempotency->fingerprint, FINGERPRINT_SIZE),
           NUMBER(expires_at));
    index->first_expiry = MIN(index->first_expiry, expires_at);
}

static void set_metadata(struct db *db, const char *name, const char *text)
{
    if (text)
        db_run(db, "REPLACE INTO notes VALUES (?, ?)", TEXT(name), TEXT(text));
    else
        db_run(db, "DELETE FROM notes WHERE name = ?", TEXT(name));
}

static void put_schedule(struct task_index *index, const struct stored_schedule *schedule)
{
    struct db *db = index->db;
    db_run(db, "DELETE FROM schedule_states WHERE version = ?", NUMBER(schedule->replaces));
    if (schedule->state)
        db_run(db, "INSERT INTO schedule_states VALUES (?, ?, ?)", NUMBER(schedule->version),
               TEXT(schedule->name), db_bytes(schedule->state));
    else
        db_run(db, "DELETE FROM schedules WHERE name = ?", TEXT(schedule->name));
    if (schedule->definition)
        db_run(db, "REPLACE INTO schedules VALUES (?, ?)", TEXT(schedule->name),
               db_bytes(schedule->definition));
    index->totals.last_id = MAX(index->totals.last_id, schedule->version);
}

void change_apply(struct task_index *index, struct row_writer *rows, const struct change *change)
{
    switch (change->kind) {
    case CHANGE_INSERT:
        insert(index, rows, change->record);
        break;
    case CHANGE_INSERT_BATCH:
        insert_batch(index, change);
        break;
    case CHANGE_UPDATE:
        update(index, rows, change->record);
        break;
    case CHANGE_END:
        end(index, change);
        break;
    case CHANGE_UNBLOCK:
        unblock(index, change);
        break;
    case CHANGE_REOPEN:
        reopen(index, rows, change->record);
        break;
    case CHANGE_ERASE:
        erase(index, change->id);
        break;
    case CHANGE_RELEASE_KEY:
        key_holds_release(index, change->id);
        break;
    case CHANGE_ADD_IDEMPOTENCY:
        add_idempotency(index, change->idempotency);
        break;
    case CHANGE_STEP:
        step_rows_put(index, change->record->id, change->step);
        break;
    case CHANGE_SIGNAL:
        signal_rows_put(index->db, change->id, change->step);
        break;
    case CHANGE_SCHEDULE:
        put_schedule(index, change->schedule);
        break;
    case CHANGE_SET_METADATA:
        set_metadata(index->db, change->name, change->text);
        break;
    }
}
