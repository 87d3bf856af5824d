#include "store/sqlite/changes.h"

#include <string.h>

#include "base/clock.h"
#include "base/id.h"
#include "store/sqlite/rows.h"

/* A task's row and its share of the indexes, without the parts that vary. */
#define ROW_BYTES 128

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

static size_t size_of_bytes(GBytes *bytes)
{
    return bytes ? g_bytes_get_size(bytes) : 0;
}

static size_t size_of_text(const char *text)
{
    return text ? strlen(text) : 0;
}

/* Without its payload, which for the pattern of a batch is the whole body. */
static size_t size_of_task(const struct record *record)
{
    return ROW_BYTES + size_of_text(record->key) + size_of_text(record->context) +
           (record->after ? record->after->len * sizeof(uint64_t) : 0);
}

static size_t size_of_status(const struct record *record)
{
    size_t size = size_of_bytes(record->result) + size_of_text(record->error);
    for (uint32_t i = 0; i < record->attempt_count; i++)
        size += ROW_BYTES + size_of_text(record->attempts[i].error) + size_of_bytes(record->attempts[i].log);
    return size;
}

int64_t change_size(const struct change *change)
{
    size_t size = ROW_BYTES;
    if (change->kind == CHANGE_INSERT) {
        size = size_of_task(change->record) + size_of_bytes(change->record->payload) +
               size_of_status(change->record);
    } else if (change->kind == CHANGE_INSERT_BATCH) {
        size += change->count * size_of_task(change->record);
        for (size_t i = 0; i < change->count; i++)
            size += change->lines[i].size;
    } else if (change->kind == CHANGE_UPDATE) {
        size += size_of_status(change->record);
    } else if (change->kind == CHANGE_UNBLOCK) {
        size += size_of_bytes(change->payload);
    } else if (change->kind == CHANGE_REMEMBER) {
        size += 10 * strlen(change->idempotency->key); /* at worst: see KEY_BYTES */
    }
    return (int64_t)size;
}

/* Exactly the tasks of which this is true have a hold on their `after`. */
static bool holds_parents(const struct record *record)
{
    return record->blocked && !state_is_final(record->state);
}

static void insert(struct ledger *ledger, GByteArray *scratch, const struct record *record)
{
    rows_insert_task(ledger->db, scratch, record);
    ledger_add(ledger, record->id, record);
    if (holds_parents(record))
        ledger_hold(ledger, record->after, 1);
}

static void insert_batch(struct ledger *ledger, GByteArray *scratch, const struct change *change)
{
    const struct record *pattern = change->record;
    db_run(ledger->db, "INSERT INTO batches VALUES (?, ?, ?, 0, 0, 0, 0, 0, ?)", NUMBER(pattern->batch),
           TEXT(pattern->owner), NUMBER(change->count), NUMBER_IF(change->count == 0, pattern->submitted_at));
    rows_insert_batch_tasks(ledger->db, scratch, pattern, change->lines, change->count);
    for (size_t i = 1; i <= change->count; i++)
        ledger_add(ledger, pattern->batch + i * ID_STEP, pattern);
    ledger->totals.batches++;
    ledger->totals.last_id = MAX(ledger->totals.last_id, pattern->batch);
    ledger->oldest_batch = MIN(ledger->oldest_batch, pattern->submitted_at);
    if (holds_parents(pattern))
        ledger_hold(ledger, pattern->after, (int64_t)change->count);
}

static void update(struct ledger *ledger, GByteArray *scratch, const struct record *record)
{
    if (!ledger_is_unfinished(ledger, record->id))
        return;
    rows_update_status(ledger->db, scratch, record);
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
    if (!record || state_is_final(record->state))
        return;
    if (change->payload)
        db_run(ledger->db, "UPDATE tasks SET payload = ? WHERE id = ?", db_bytes(change->payload),
               NUMBER(change->id));
    if (!record->blocked)
        return;
    db_run(ledger->db, "UPDATE statuses SET blocked = 0 WHERE id = ?", NUMBER(change->id));
    ledger_hold(ledger, record->after, -1);
}

static void reopen(struct ledger *ledger, const struct record *record)
{
    g_autoptr(stored_record) stored = rows_get(ledger->db, record->id, 0);
    if (!stored)
        return;
    ledger_reopen(ledger, stored);
    db_run(
        ledger->db,
        "UPDATE statuses SET state = ?, executor = ?, due_at = ?, finished_at = ?, sequence = ?, blocked = ?,"
        " alone = ?, attempts_used = ?, interruptions = ?, error = ?, result = ? WHERE id = ?",
        NUMBER(record->state), TEXT(record->executor), NUMBER(record->due_at), NUMBER(record->finished_at),
        NUMBER_IF(record->sequence > record->id, record->sequence), NUMBER(record->blocked),
        NUMBER(record->alone), NUMBER(record->attempts_used), NUMBER(record->interruptions),
        TEXT(record->error), db_bytes(record->result), NUMBER(record->id));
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

void change_apply(struct ledger *ledger, GByteArray *scratch, const struct change *change)
{
    switch (change->kind) {
    case CHANGE_INSERT:
        insert(ledger, scratch, change->record);
        break;
    case CHANGE_INSERT_BATCH:
        insert_batch(ledger, scratch, change);
        break;
    case CHANGE_UPDATE:
        update(ledger, scratch, change->record);
        break;
    case CHANGE_END:
        end(ledger, change);
        break;
    case CHANGE_UNBLOCK:
        unblock(ledger, change);
        break;
    case CHANGE_REOPEN:
        reopen(ledger, change->record);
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
