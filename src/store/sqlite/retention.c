#include "store/sqlite/retention.h"

#include "base/clock.h"
#include "store/sqlite/blobs.h"
#include "store/sqlite/schema.h"
#include "store/sqlite/span.h"

#define STEP_US 1000
/* Pruning dirties the same pages for one task as for many, so under load this many may gather first. */
#define COUNT_SLACK 1024
#define MEASURE_EVERY_BYTES (256 << 10)
/* Bounds both the time that one deletion takes and how far it overshoots. */
#define BITE_BYTES (256 << 10)
#define BITE_ROWS 64
#define BATCHES_ALWAYS_KEPT 100000

void retention_measure(struct retention *retention)
{
    struct db *db = retention->ledger->db;
    int64_t pages = db_number(db, "PRAGMA page_count"), free_pages = db_number(db, "PRAGMA freelist_count");
    if (db->failure)
        return;
    retention->file_bytes = pages * PAGE_BYTES;
    retention->used_bytes = (pages - free_pages) * PAGE_BYTES;
    retention->added_bytes = 0;
}

void retention_add(struct retention *retention, int64_t bytes)
{
    retention->added_bytes += bytes;
    if (retention->added_bytes > MEASURE_EVERY_BYTES)
        retention_measure(retention);
}

static int64_t later_by(int64_t instant, int64_t span_ms)
{
    return instant == INT64_MAX ? INT64_MAX : instant + span_ms;
}

static int64_t shelf_due_at(const struct retention *retention, enum shelf shelf)
{
    const struct store_settings *settings = &retention->settings;
    return later_by(retention->ledger->oldest_finish[shelf],
                    shelf == SHELF_SUCCEEDED ? settings->keep_succeeded_ms : settings->keep_failed_ms);
}

/* Failures have half of the places to themselves, so that a flood of successes cannot wash them away. */
static int64_t shelf_excess(const struct retention *retention, enum shelf shelf)
{
    const int64_t *shelved = retention->ledger->totals.shelved;
    int64_t places = retention->settings.keep_at_most, failed_places = MIN(shelved[SHELF_FAILED], places / 2);
    return shelved[shelf] - (shelf == SHELF_FAILED ? failed_places : places - failed_places);
}

/* A batch outlasts its tasks, and any idempotency key that names it. */
static int64_t batch_keep_ms(const struct retention *retention)
{
    return MAX(IDEMPOTENCY_MS,
               MAX(retention->settings.keep_succeeded_ms, retention->settings.keep_failed_ms));
}

static int64_t batches_due_at(const struct retention *retention)
{
    const struct ledger *ledger = retention->ledger;
    bool too_many = ledger->totals.batches > MAX(retention->settings.keep_at_most, BATCHES_ALWAYS_KEPT);
    return too_many && ledger->oldest_batch != INT64_MAX
               ? 0
               : later_by(ledger->oldest_batch, batch_keep_ms(retention));
}

static int64_t prunable(const struct retention *retention)
{
    const int64_t *shelved = retention->ledger->totals.shelved;
    return shelved[SHELF_SUCCEEDED] + shelved[SHELF_FAILED];
}

/* Submissions make their own room, so this comes only from outcomes or from a lowered limit. */
static bool is_crowded(const struct retention *retention)
{
    return retention->used_bytes > retention->room_bytes && prunable(retention) > 0;
}

static int64_t aged_at(const struct retention *retention)
{
    return MIN(MIN(shelf_due_at(retention, SHELF_SUCCEEDED), shelf_due_at(retention, SHELF_FAILED)),
               MIN(batches_due_at(retention), retention->ledger->first_expiry));
}

static int64_t excess(const struct retention *retention)
{
    return MAX(shelf_excess(retention, SHELF_SUCCEEDED), shelf_excess(retention, SHELF_FAILED));
}

int64_t retention_due_at(const struct retention *retention)
{
    return excess(retention) > 0 || is_crowded(retention) ? 0 : aged_at(retention);
}

bool retention_is_pressing(const struct retention *retention)
{
    return excess(retention) > MIN(COUNT_SLACK, retention->settings.keep_at_most / 64) ||
           is_crowded(retention) || aged_at(retention) <= clock_wall_ms();
}

/* Each of these prunes a little, and returns how many rows it has dealt with. */

static int64_t prune_bundle(struct retention *retention, const struct bundle *bundle, int64_t most)
{
    int64_t task_bytes = retention->used_bytes / MAX(prunable(retention), 1) + 1;
    most = MIN(most, BITE_BYTES / task_bytes + 1);
    /* The average says nothing of tasks that have blobs, which therefore go one at a time. */
    if (db_number(retention->ledger->db, "SELECT 1 FROM blob_users WHERE id BETWEEN ? AND ?",
                  NUMBER(span_first_id(bundle->span, bundle->bits)),
                  NUMBER(span_last_id(bundle->span, bundle->bits) + BLOB_RESULT)))
        most = 1;
    uint64_t spared = bundle->bits;
    int64_t count = 0;
    for (; spared && count < most; count++)
        spared &= spared - 1;
    ledger_prune(retention->ledger, bundle, bundle->bits & ~spared);
    return count;
}

static int64_t prune_shelf(struct retention *retention, enum shelf shelf, int64_t now)
{
    int64_t over = shelf_excess(retention, shelf);
    struct bundle bundle;
    if ((over <= 0 && shelf_due_at(retention, shelf) > now) ||
        !ledger_oldest(retention->ledger, shelf, &bundle))
        return 0;
    if (shelf_due_at(retention, shelf) <= now)
        return prune_bundle(retention, &bundle, BITE_ROWS);
    return over > 0 ? prune_bundle(retention, &bundle, over) : 0;
}

static int64_t prune_oldest(struct retention *retention)
{
    struct bundle success, failure;
    bool has_success = ledger_oldest(retention->ledger, SHELF_SUCCEEDED, &success);
    bool has_failure = ledger_oldest(retention->ledger, SHELF_FAILED, &failure);
    if (!has_success && !has_failure)
        return 0;
    bool take_failure =
        !has_success || (has_failure && (failure.second != success.second ? failure.second < success.second
                                                                          : failure.span < success.span));
    int64_t count = prune_bundle(retention, take_failure ? &failure : &success, BITE_ROWS);
    retention_measure(retention);
    return count;
}

/* With `for_room`, whatever its age. */
static int64_t prune_batch(struct retention *retention, int64_t now, bool for_room)
{
    struct ledger *ledger = retention->ledger;
    if (!for_room && batches_due_at(retention) > now)
        return 0;
    sqlite3_stmt *row = db_query(ledger->db, "SELECT id, finished_at FROM batches WHERE finished_at NOT NULL"
                                             " AND id NOT IN (SELECT id FROM holds) ORDER BY finished_at");
    uint64_t id = db_next(ledger->db, row) ? column_id(row, 0) : 0;
    ledger->oldest_batch = id ? sqlite3_column_int64(row, 1) : INT64_MAX;
    sqlite3_reset(row);
    if (!id || (!for_room && batches_due_at(retention) > now))
        return 0;
    db_run(ledger->db, "DELETE FROM batches WHERE id = ?", NUMBER(id));
    ledger->totals.batches--;
    return 1;
}

static int64_t prune_keys(struct ledger *ledger, int64_t now)
{
    if (ledger->first_expiry > now)
        return 0;
    db_run(ledger->db,
           "DELETE FROM idempotency WHERE key IN (SELECT key FROM idempotency WHERE expires_at <= ? LIMIT ?)",
           NUMBER(now), NUMBER(BITE_ROWS));
    int64_t count = sqlite3_changes(ledger->db->handle);
    int64_t first = db_number(ledger->db, "SELECT min(expires_at) FROM idempotency");
    /* Keys go a second's worth at a time, not each with a flush of its own. */
    ledger->first_expiry = !first ? INT64_MAX : first <= now ? first : first + 1000;
    return count;
}

void retention_step(struct retention *retention, int64_t at_least)
{
    struct ledger *ledger = retention->ledger;
    int64_t now = clock_wall_ms(), until_us = clock_steady_us() + STEP_US, pruned;
    ledger_flush(ledger);
    do {
        pruned = prune_shelf(retention, SHELF_FAILED, now);
        pruned += prune_shelf(retention, SHELF_SUCCEEDED, now);
        pruned += prune_batch(retention, now, false);
        pruned += prune_keys(ledger, now);
        if (is_crowded(retention))
            pruned += prune_oldest(retention);
        at_least -= pruned;
    } while (pruned > 0 && !ledger->db->failure && (at_least > 0 || clock_steady_us() < until_us));
    retention_measure(retention);
}

/* Submissions stop this far below the limit, so that an outcome does not at once push out its own task. */
static int64_t margin(const struct retention *retention)
{
    return MIN(retention->room_bytes / 64, BITE_BYTES);
}

/* Estimates can be low by the part of each page that stays empty. */
static bool fits(const struct retention *retention, int64_t bytes)
{
    return retention->used_bytes + 2 * retention->added_bytes + bytes + margin(retention) <=
           retention->room_bytes;
}

/* Only deleting shows how many pages come free, so this deletes and takes that back if it is not enough. */
static bool prune_for(struct retention *retention, const GArray *needs, int64_t bytes)
{
    struct ledger *ledger = retention->ledger;
    db_run(ledger->db, "SAVEPOINT room");
    ledger_hold(ledger, needs, 1);
    /* A little more than is needed, so that the next submissions find room without all this. */
    while (!fits(retention, bytes + margin(retention)) && prune_oldest(retention))
        continue;
    while (!fits(retention, bytes) && prune_batch(retention, 0, true))
        retention_measure(retention);
    bool enough = fits(retention, bytes);
    ledger_hold(ledger, needs, -1);
    if (!enough) {
        db_run(ledger->db, "ROLLBACK TO room");
        ledger_load(ledger, ledger->db);
        retention_measure(retention);
    }
    db_run(ledger->db, "RELEASE room");
    return enough;
}

enum write_result retention_make_room(struct retention *retention, const struct store_write *write,
                                      int64_t bytes)
{
    if (fits(retention, bytes))
        return WRITE_DONE;
    if (bytes + margin(retention) > retention->room_bytes)
        return WRITE_TOO_LARGE;
    ledger_flush(retention->ledger);
    retention_measure(retention);
    if (fits(retention, bytes))
        return WRITE_DONE;
    /* Keys cannot be pruned, so past half of the room they would leave none for the results they lead to. */
    bool many_keys =
        db_number(retention->ledger->db, "SELECT key_bytes FROM totals") > retention->room_bytes / 2;
    if (many_keys && write->changes[0].kind == CHANGE_REMEMBER)
        return WRITE_FULL_OF_KEYS;
    return prune_for(retention, write->needs, bytes) ? WRITE_DONE
           : many_keys                               ? WRITE_FULL_OF_KEYS
                                                     : WRITE_FULL;
}
