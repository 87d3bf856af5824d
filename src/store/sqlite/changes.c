#include "store/sqlite/changes.h"

#include "base/clock.h"
#include "base/id.h"

static bool can_reopen(struct ledger *ledger, uint64_t id)
{
    enum task_state state =
        (enum task_state)db_number(ledger->db, "SELECT state FROM statuses WHERE id = ?", NUMBER(id));
    return state > STATE_SUCCEEDED;
}

static bool can_erase(struct ledger *ledger, uint64_t id)
{
    return db_number(ledger->db, "SELECT 1 FROM tasks WHERE id = ?", NUMBER(id)) &&
           !ledger_is_unfinished(ledger, id) && !ledger_is_held(ledger, id);
}

bool change_conflicts(struct ledger *ledger, const struct change *change)
{
    switch (change->kind) {
    case CHANGE_REOPEN:
        return !can_reopen(ledger, change->record->id);
    case CHANGE_ERASE:
        return !can_erase(ledger, change->id);
    case CHANGE_REMEMBER:
        return db_number(ledger->db, "SELECT expires_at FROM idempotency WHERE key = ?",
                         TEXT(change->idempotency->key)) > clock_wall_ms();
    case CHANGE_SWAP_NOTE:
        return db_number(ledger->db, "SELECT (SELECT text FROM notes WHERE name = ?) IS NOT ?",
                         TEXT(change->name), TEXT(change->expected));
    default:
        return false;
    }
}

/* Whether the task counts in `holds` for each of its `after`. */
static bool holds_parents(const struct record *record)
{
    return record->blocked && !state_is_final(record->state);
}

static void insert(struct ledger *ledger, struct row_writer *rows, const struct record *record)
{
    rows_insert_task(rows, record);
    ledger_add(ledger, record->id, record);
    if (holds_parents(record))
        ledger_hold(ledger, record->after, 1);
}

/* Until the last part, a row in `drafts` hides the tasks, and has them deleted if that part never comes. */
bool change_insert_members(struct row_writer *rows, const struct change *batch, struct store_write *write)
{
    size_t start = write->progress, end = start;
    for (size_t bytes = 0; end < batch->count && (bytes < COMMIT_BYTES / 2 || write->insists); end++)
        bytes += 2 * BARE_ROW_BYTES + batch->lines[end].size;
    rows_insert_members(rows, batch, start, end);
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

static void insert_batch(struct ledger *ledger, const struct change *change)
{
    const struct record *pattern = change->record;
    db_run(ledger->db, "INSERT INTO batches VALUES (?, ?, ?, 0, 0, 0, 0, 0, ?)", NUMBER(pattern->batch),
           TEXT(pattern->owner), NUMBER(change->count), NUMBER_IF(change->count == 0, pattern->submitted_at));
    for (size_t i = 1; i <= change->count; i++)
        ledger_add(ledger, pattern->batch + i * ID_STEP, pattern);
    ledger->totals.batches++;
    ledger->totals.last_id = MAX(ledger->totals.last_id, pattern->batch);
    ledger->oldest_batch = MIN(ledger->oldest_batch, pattern->submitted_at);
    if (holds_parents(pattern))
        ledger_hold(ledger, pattern->after, (int64_t)change->count);
}

static void update(struct ledger *ledger, struct row_writer *rows, const struct record *record)
{
    if (!ledger_is_unfinished(ledger, record->id))
        return;
    rows_write_status(rows, record->id, record, CHANGE_UPDATE);
    if (!state_is_final(record->state))
        return;
    ledger_finish(ledger, record);
    if (record->after &&
        db_number(ledger->db, "SELECT blocked FROM statuses WHERE id = ?", NUMBER(record->id)))
        ledger_hold(ledger, record->after, -1);
}

static void end(struct ledger *ledger, const struct change *change)
{
    g_autoptr(stored_record) record = rows_get(ledger->db, change->id, 0);
    if (!record || state_is_final(record->state))
        return;
    INVARIANT(state_is_final(change->state));
    db_run(ledger->db,
           "INSERT INTO statuses (id, state, finished_at, error) VALUES (?, ?, ?, ?)"
           " ON CONFLICT (id) DO UPDATE SET state = ?2, finished_at = ?3, error = ?4",
           NUMBER(change->id), NUMBER(change->state), NUMBER(change->at), TEXT(change->text));
    if (holds_parents(record))
        ledger_hold(ledger, record->after, -1);
    record->state = change->state;
    record->finished_at = change->at;
    ledger_finish(ledger, record);
}

static void unblock(struct ledger *ledger, const struct change *change)
{
    g_autoptr(stored_record) record = rows_get(ledger->db, change->id, 0);
    if (!record || !holds_parents(record))
        return;
    if (record->inherits)
        rows_inherit(ledger->db, record->id, g_array_index(record->after, uint64_t, 0), change->payload);
    db_run(ledger->db, "UPDATE statuses SET blocked = 0 WHERE id = ?", NUMBER(change->id));
    ledger_hold(ledger, record->after, -1);
}

static void reopen(struct ledger *ledger, struct row_writer *rows, const struct record *record)
{
    g_autoptr(stored_record) stored = rows_get(ledger->db, record->id, 0);
    if (!stored)
        return;
    ledger_reopen(ledger, stored);
    rows_write_status(rows, record->id, record, CHANGE_REOPEN);
    ledger->totals.last_id = MAX(ledger->totals.last_id, record->sequence);
    if (holds_parents(record))
        ledger_hold(ledger, stored->after, 1);
    if (state_is_final(record->state))
        ledger_finish(ledger, record);
}

static void erase(struct ledger *ledger, uint64_t id)
{
    g_autoptr(stored_record) stored = rows_get(ledger->db, id, 0);
    if (stored)
        ledger_erase(ledger, stored);
}

static void remember(struct ledger *ledger, const struct idempotency *idempotency)
{
    int64_t expires_at = clock_wall_ms() + IDEMPOTENCY_MS;
    db_run(ledger->db,
           "INSERT INTO idempotency VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET id = ?2, fingerprint = ?3, "
           "expires_at = ?4",
           TEXT(idempotency->key), NUMBER(idempotency->id), BLOB(idempotency->fingerprint, FINGERPRINT_SIZE),
           NUMBER(expires_at));
    ledger->first_expiry = MIN(ledger->first_expiry, expires_at);
}

static void note(struct db *db, const char *name, const char *text)
{
    if (text)
        db_run(db, "REPLACE INTO notes VALUES (?, ?)", TEXT(name), TEXT(text));
    else
        db_run(db, "DELETE FROM notes WHERE name = ?", TEXT(name));
}

void change_apply(struct ledger *ledger, struct row_writer *rows, const struct change *change)
{
    switch (change->kind) {
    case CHANGE_INSERT:
        insert(ledger, rows, change->record);
        break;
    case CHANGE_INSERT_BATCH:
        insert_batch(ledger, change);
        break;
    case CHANGE_UPDATE:
        update(ledger, rows, change->record);
        break;
    case CHANGE_END:
        end(ledger, change);
        break;
    case CHANGE_UNBLOCK:
        unblock(ledger, change);
        break;
    case CHANGE_REOPEN:
        reopen(ledger, rows, change->record);
        break;
    case CHANGE_ERASE:
        erase(ledger, change->id);
        break;
    case CHANGE_REMEMBER:
        remember(ledger, change->idempotency);
        break;
    case CHANGE_NOTE:
    case CHANGE_SWAP_NOTE:
        note(ledger->db, change->name, change->text);
        break;
    }
}
