#include "store/sqlite/ledger.h"

#include <string.h>

#include "store/sqlite/rows.h"
#include "store/sqlite/span.h"

void ledger_load(struct ledger *ledger, struct db *db)
{
    g_autoptr(sqlite3_stmt) row =
        db_query(db, "SELECT last_id, succeeded, failed, held, batches FROM totals");
    if (!db_next(db, row))
        return;
    struct totals totals = {.last_id = column_id(row, 0), .batches = sqlite3_column_int64(row, 4)};
    for (int shelf = 0; shelf < SHELF_COUNT; shelf++)
        totals.shelved[shelf] = sqlite3_column_int64(row, 1 + shelf);
    *ledger = (struct ledger){.db = db, .totals = totals, .stored_totals = totals};
}

/* Unfinished tasks. */

static void flush_span(struct ledger *ledger, struct open_span *open)
{
    if (!open->changed)
        return;
    open->changed = false;
    if (open->bits)
        db_run(ledger->db, "REPLACE INTO unfinished VALUES (?, ?)", NUMBER(open->span), NUMBER(open->bits));
    else
        db_run(ledger->db, "DELETE FROM unfinished WHERE span = ?", NUMBER(open->span));
}

static struct open_span *open_span(struct ledger *ledger, uint64_t id)
{
    uint64_t span = span_of(id), millisecond = id >> (ID_NODE_BITS + ID_COUNTER_BITS);
    struct open_span *open = &ledger->spans[(span + millisecond * 7) % LEDGER_SPANS];
    if (open->known && open->span == span)
        return open;
    flush_span(ledger, open);
    *open = (struct open_span){.span = span, .known = true};
    if (span <= span_of(ledger->totals.last_id))
        open->bits =
            (uint64_t)db_number(ledger->db, "SELECT bits FROM unfinished WHERE span = ?", NUMBER(span));
    return open;
}

static void set_unfinished(struct ledger *ledger, uint64_t id, bool unfinished)
{
    struct open_span *open = open_span(ledger, id);
    open->bits = unfinished ? open->bits | span_bit(id) : open->bits & ~span_bit(id);
    open->changed = true;
}

bool ledger_is_unfinished(struct ledger *ledger, uint64_t id)
{
    return id % ID_STEP == 0 && (open_span(ledger, id)->bits & span_bit(id));
}

/* Batches. */

static void flush_tallies(struct ledger *ledger)
{
    for (unsigned i = 0; i < ledger->tally_count; i++) {
        const struct batch_tally *tally = &ledger->tallies[i];
        db_run(
            ledger->db,
            "UPDATE batches SET succeeded = succeeded + ?2, failed = failed + ?3, timed_out = timed_out + ?4,"
            " cancelled = cancelled + ?5, discarded = discarded + ?6, finished_at = CASE WHEN total ="
            " succeeded + failed + timed_out + cancelled + discarded + ?2 + ?3 + ?4 + ?5 + ?6 THEN ?7 END"
            " WHERE id = ?1",
            NUMBER(tally->id), NUMBER(tally->states[STATE_SUCCEEDED]), NUMBER(tally->states[STATE_FAILED]),
            NUMBER(tally->states[STATE_TIMED_OUT]), NUMBER(tally->states[STATE_CANCELLED]),
            NUMBER(tally->states[STATE_DISCARDED]), NUMBER(tally->finished_at));
        ledger->oldest_batch = MIN(ledger->oldest_batch, tally->finished_at);
    }
    ledger->tally_count = 0;
}

static void tally(struct ledger *ledger, const struct record *record, int change)
{
    if (!record->batch)
        return;
    unsigned i = 0;
    while (i < ledger->tally_count && ledger->tallies[i].id != record->batch)
        i++;
    if (i == LEDGER_GATHERED) {
        flush_tallies(ledger);
        i = 0;
    }
    if (i == ledger->tally_count)
        ledger->tallies[ledger->tally_count++] = (struct batch_tally){.id = record->batch};
    ledger->tallies[i].states[record->state] += change;
    ledger->tallies[i].finished_at = MAX(ledger->tallies[i].finished_at, record->finished_at);
}

/* Finished tasks. */

static enum shelf shelf_of(const struct bundle *bundle)
{
    if (bundle->second == HELD_SECOND)
        return SHELF_HELD;
    return bundle->state == STATE_SUCCEEDED ? SHELF_SUCCEEDED : SHELF_FAILED;
}

static struct bundle bundle_of(uint64_t id, const struct record *record)
{
    return (struct bundle){
        .type = record->type,
        .executor = record->executor,
        .owner = record->owner,
        .state = record->state,
        .span = span_of(id),
        .second = MAX(record->finished_at, 0) / 1000 + 1,
        .bits = span_bit(id),
    };
}

static void flush_bundles(struct ledger *ledger)
{
    for (unsigned i = 0; i < ledger->bundle_count; i++) {
        const struct bundle *bundle = &ledger->bundles[i];
        db_run(ledger->db,
               "INSERT OR FAIL INTO finished VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET bits = "
               "bits | ?7",
               KIND_OF(bundle), NUMBER(bundle->span), NUMBER(bundle->second), NUMBER(bundle->bits));
    }
    ledger->bundle_count = 0;
}

static void shelve(struct ledger *ledger, const struct bundle *bundle)
{
    enum shelf shelf = shelf_of(bundle);
    ledger->totals.shelved[shelf] += __builtin_popcountll(bundle->bits);
    if (shelf != SHELF_HELD)
        ledger->oldest_finish[shelf] = MIN(ledger->oldest_finish[shelf], bundle->second * 1000);

    for (unsigned i = ledger->bundle_count; i-- > 0;) {
        struct bundle *other = &ledger->bundles[i];
        if (other->span == bundle->span && other->second == bundle->second && other->state == bundle->state &&
            other->type == bundle->type && other->executor == bundle->executor &&
            other->owner == bundle->owner) {
            other->bits |= bundle->bits;
            return;
        }
    }
    if (ledger->bundle_count == LEDGER_GATHERED)
        flush_bundles(ledger);
    ledger->bundles[ledger->bundle_count++] = *bundle;
}

/* `bundle` is a row as it is stored. */
static void unshelve(struct ledger *ledger, const struct bundle *bundle, uint64_t bits)
{
    ledger->totals.shelved[shelf_of(bundle)] -= __builtin_popcountll(bits);
    if (bits == bundle->bits)
        db_run(ledger->db, "DELETE FROM finished WHERE " BUNDLE_KIND " AND span = ?5 AND second = ?6",
               KIND_OF(bundle), NUMBER(bundle->span), NUMBER(bundle->second));
    else
        db_run(ledger->db,
               "UPDATE finished SET bits = ?7 WHERE " BUNDLE_KIND " AND span = ?5 AND second = ?6",
               KIND_OF(bundle), NUMBER(bundle->span), NUMBER(bundle->second), NUMBER(bundle->bits & ~bits));
}

static void unshelve_task(struct ledger *ledger, const struct record *record)
{
    flush_bundles(ledger);
    struct bundle bundle = bundle_of(record->id, record);
    sqlite3_stmt *row = db_query(
        ledger->db, "SELECT second, bits FROM finished WHERE " BUNDLE_KIND " AND span = ?5 AND bits & ?6",
        KIND_OF(&bundle), NUMBER(bundle.span), NUMBER(bundle.bits));
    bool found = db_next(ledger->db, row);
    if (found) {
        bundle.second = sqlite3_column_int64(row, 0);
        bundle.bits = column_id(row, 1);
    }
    sqlite3_reset(row);
    if (found)
        unshelve(ledger, &bundle, span_bit(record->id));
}

static void shelve_task(struct ledger *ledger, uint64_t id, const struct record *record)
{
    struct bundle bundle = bundle_of(id, record);
    shelve(ledger, &bundle);
}

void ledger_add(struct ledger *ledger, uint64_t id, const struct record *record)
{
    INVARIANT(id % ID_STEP == 0);
    if (state_is_final(record->state)) {
        shelve_task(ledger, id, record);
        tally(ledger, record, 1);
    } else {
        set_unfinished(ledger, id, true);
    }
    ledger->totals.last_id = MAX(ledger->totals.last_id, MAX(id, record->sequence));
}

void ledger_finish(struct ledger *ledger, const struct record *record)
{
    set_unfinished(ledger, record->id, false);
    shelve_task(ledger, record->id, record);
    tally(ledger, record, 1);
}

void ledger_reopen(struct ledger *ledger, const struct record *record)
{
    unshelve_task(ledger, record);
    set_unfinished(ledger, record->id, true);
    tally(ledger, record, -1);
}

void ledger_erase(struct ledger *ledger, const struct record *record)
{
    unshelve_task(ledger, record);
    rows_delete(ledger->db, record->id, record->id, true);
}

bool ledger_oldest(struct ledger *ledger, enum shelf shelf, struct bundle *bundle)
{
    struct db *db = ledger->db;
    g_autoptr(sqlite3_stmt) row =
        db_query(db,
                 "SELECT type, executor, owner, state, span, second, bits FROM finished"
                 " WHERE (state > 4) = ? AND second > ? ORDER BY second, span",
                 NUMBER(shelf == SHELF_FAILED), NUMBER(HELD_SECOND));
    ledger->oldest_finish[shelf] = INT64_MAX;
    if (!db_next(db, row)) {
        /* Otherwise a count made wrong from outside would keep retention busy for ever. */
        ledger->totals.shelved[shelf] = 0;
        return false;
    }
    *bundle = (struct bundle){
        .type = column_name(db, row, 0),
        .executor = column_name(db, row, 1),
        .owner = column_name(db, row, 2),
        .state = (enum task_state)sqlite3_column_int(row, 3),
        .span = column_id(row, 4),
        .second = sqlite3_column_int64(row, 5),
        .bits = column_id(row, 6),
    };
    if (!bundle->bits || !bundle->type || !bundle->executor)
        db_record(db, SQLITE_CORRUPT);
    ledger->oldest_finish[shelf] = bundle->second * 1000;
    return !db->failure;
}

/* Holds. */

static uint64_t held_among(struct ledger *ledger, uint64_t span, uint64_t bits)
{
    g_autoptr(sqlite3_stmt) rows =
        db_query(ledger->db, "SELECT id FROM holds WHERE id BETWEEN ? AND ?",
                 NUMBER(span_first_id(span, bits)), NUMBER(span_last_id(span, bits)));
    uint64_t held = 0;
    while (db_next(ledger->db, rows))
        held |= span_bit(column_id(rows, 0));
    return held & bits;
}

bool ledger_is_held(struct ledger *ledger, uint64_t id)
{
    return held_among(ledger, span_of(id), span_bit(id)) != 0;
}

void ledger_prune(struct ledger *ledger, const struct bundle *bundle, uint64_t bits)
{
    unshelve(ledger, bundle, bits);
    struct bundle held = *bundle;
    held.second = HELD_SECOND;
    held.bits = held_among(ledger, bundle->span, bits);
    if (held.bits)
        shelve(ledger, &held);
    for (bits &= ~held.bits; bits;) {
        uint64_t run = span_take_run(&bits);
        rows_delete(ledger->db, span_first_id(bundle->span, run), span_last_id(bundle->span, run), false);
    }
}

/* Retention may have passed it over, and must look at it again. */
static void release(struct ledger *ledger, uint64_t id)
{
    int64_t batch_end = db_number(ledger->db, "SELECT finished_at FROM batches WHERE id = ?", NUMBER(id));
    if (batch_end)
        ledger->oldest_batch = MIN(ledger->oldest_batch, batch_end);
    if (ledger->totals.shelved[SHELF_HELD] == 0)
        return;
    g_autoptr(stored_record) record = rows_get(ledger->db, id, 0);
    if (record && state_is_final(record->state)) {
        unshelve_task(ledger, record);
        shelve_task(ledger, id, record);
    }
}

void ledger_hold(struct ledger *ledger, const GArray *ids, int64_t count)
{
    struct db *db = ledger->db;
    for (guint i = 0; ids && i < ids->len; i++) {
        uint64_t id = g_array_index(ids, uint64_t, i);
        int64_t holders = count + db_number(db, "SELECT count FROM holds WHERE id = ?", NUMBER(id));
        if (holders > 0) {
            db_run(db, "REPLACE INTO holds VALUES (?, ?)", NUMBER(id), NUMBER(holders));
        } else {
            db_run(db, "DELETE FROM holds WHERE id = ?", NUMBER(id));
            release(ledger, id);
        }
    }
}

void ledger_flush(struct ledger *ledger)
{
    for (unsigned i = 0; i < LEDGER_SPANS; i++)
        flush_span(ledger, &ledger->spans[i]);
    flush_bundles(ledger);
    flush_tallies(ledger);

    const struct totals *totals = &ledger->totals;
    if (memcmp(totals, &ledger->stored_totals, sizeof *totals) == 0)
        return;
    db_run(ledger->db, "UPDATE totals SET last_id = ?, succeeded = ?, failed = ?, held = ?, batches = ?",
           NUMBER(totals->last_id), NUMBER(totals->shelved[SHELF_SUCCEEDED]),
           NUMBER(totals->shelved[SHELF_FAILED]), NUMBER(totals->shelved[SHELF_HELD]),
           NUMBER(totals->batches));
    ledger->stored_totals = *totals;
}
