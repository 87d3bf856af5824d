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
#define CHUNK_BYTES (256 << 10)
#define CHUNK_ROWS 64
#define BATCHES_ALWAYS_KEPT 100000

/* Goes through the finished tasks by age, once, for those of the types that are kept for `keep_ms`. */
struct sweep {
    const struct store_settings *settings;
    enum category category;
    int64_t keep_ms;
    struct finished_set at; /* none of its tasks comes before this */
};

#define FOR_SWEEPS(each, retention)                                              \
    for (struct sweep *each = (struct sweep *)(void *)(retention)->sweeps->data, \
                      *end = each + (retention)->sweeps->len;                    \
         each < end; each++)

static void add_sweep(struct retention *retention, enum category category, int64_t keep_ms)
{
    FOR_SWEEPS(sweep, retention)
    if (sweep->category == category && sweep->keep_ms == keep_ms)
        return;
    struct sweep added = {&retention->settings, category, .keep_ms = keep_ms};
    g_array_append_val(retention->sweeps, added);
}

static void add_sweeps(UNUSED void *type, void *keep, void *retention)
{
    add_sweep(retention, CATEGORY_SUCCEEDED, ((const struct keep *)keep)->succeeded_ms);
    add_sweep(retention, CATEGORY_FAILED, ((const struct keep *)keep)->failed_ms);
}

void retention_clear(struct retention *retention)
{
    g_clear_pointer(&retention->sweeps, g_array_unref);
}

void retention_configure(struct retention *retention, const struct store_settings *settings)
{
    const struct store_settings former = retention->settings;
    retention->settings = *settings;
    if (retention->sweeps && former.keep_by_type == settings->keep_by_type &&
        former.keep_succeeded_ms == settings->keep_succeeded_ms &&
        former.keep_failed_ms == settings->keep_failed_ms)
        return;
    retention_clear(retention);
    retention->sweeps = g_array_sized_new(false, false, sizeof(struct sweep), 2);
    add_sweeps(NULL, &(struct keep){settings->keep_succeeded_ms, settings->keep_failed_ms}, retention);
    if (settings->keep_by_type)
        g_hash_table_foreach(settings->keep_by_type, add_sweeps, retention);
}

void retention_measure(struct retention *retention)
{
    struct db *db = retention->index->db;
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

static int64_t sweep_due_at(const struct sweep *sweep)
{
    return sweep->at.second == INT64_MAX ? INT64_MAX : sweep->at.second * 1000 + sweep->keep_ms;
}

static int64_t tasks_due_at(const struct retention *retention)
{
    int64_t due_at = INT64_MAX;
    FOR_SWEEPS(sweep, retention)
    {
        int64_t added_due_at = later_by(retention->index->oldest_finish[sweep->category], sweep->keep_ms);
        due_at = MIN(due_at, MIN(sweep_due_at(sweep), added_due_at));
    }
    return due_at;
}

/* Failures have half of the quota to themselves, so that a flood of successes cannot push them out. */
static int64_t category_excess(const struct retention *retention, enum category category)
{
    const int64_t *finished = retention->index->totals.finished;
    int64_t quota = retention->settings.keep_at_most,
            failed_quota = MIN(finished[CATEGORY_FAILED], quota / 2);
    return finished[category] - (category == CATEGORY_FAILED ? failed_quota : quota - failed_quota);
}

/* A batch outlasts its tasks, and any idempotency key that names it. */
static int64_t batch_keep_ms(const struct retention *retention)
{
    int64_t keep_ms = IDEMPOTENCY_MS;
    FOR_SWEEPS(sweep, retention)
    keep_ms = MAX(keep_ms, sweep->keep_ms);
    return keep_ms;
}

static int64_t batches_due_at(const struct retention *retention)
{
    const struct task_index *index = retention->index;
    bool too_many = index->totals.batches > MAX(retention->settings.keep_at_most, BATCHES_ALWAYS_KEPT);
    return too_many && index->oldest_batch != INT64_MAX
               ? 0
               : later_by(index->oldest_batch, batch_keep_ms(retention));
}

static int64_t prunable(const struct retention *retention)
{
    const int64_t *finished = retention->index->totals.finished;
    return finished[CATEGORY_SUCCEEDED] + finished[CATEGORY_FAILED];
}

/* Only outcomes or a lowered limit can cause this, since a submission makes room before it is stored. */
static bool is_oversize(const struct retention *retention)
{
    return retention->used_bytes > retention->room_bytes && prunable(retention) > 0;
}

static int64_t aged_at(const struct retention *retention)
{
    return MIN(tasks_due_at(retention), MIN(batches_due_at(retention), retention->index->first_expiry));
}

static int64_t excess(const struct retention *retention)
{
    return MAX(category_excess(retention, CATEGORY_SUCCEEDED), category_excess(retention, CATEGORY_FAILED));
}

int64_t retention_due_at(const struct retention *retention)
{
    return excess(retention) > 0 || is_oversize(retention) ? 0 : aged_at(retention);
}

bool retention_is_urgent(const struct retention *retention)
{
    return excess(retention) > MIN(COUNT_SLACK, retention->settings.keep_at_most / 64) ||
           is_oversize(retention) || aged_at(retention) <= clock_wall_ms();
}

/* Each of these prunes a little, and returns how many rows it has dealt with. */

static int64_t prune_set(struct retention *retention, const struct finished_set *set, int64_t limit)
{
    int64_t task_bytes = retention->used_bytes / MAX(prunable(retention), 1) + 1;
    limit = MIN(limit, CHUNK_BYTES / task_bytes + 1);
    /* The average says nothing of tasks that have blobs, which therefore go one at a time. */
    if (db_number(retention->index->db, "SELECT 1 FROM blob_users WHERE id BETWEEN ? AND ?",
                  NUMBER(span_first_id(set->span, set->bits)),
                  NUMBER(span_last_id(set->span, set->bits) + BLOB_RESULT)))
        limit = 1;
    uint64_t spared = set->bits;
    int64_t count = 0;
    for (; spared && count < limit; count++)
        spared &= spared - 1;
    task_index_prune(retention->index, set, set->bits & ~spared);
    return count;
}

static int64_t prune_excess(struct retention *retention, enum category category)
{
    int64_t over = category_excess(retention, category);
    struct finished_set set;
    return over > 0 && task_index_oldest(retention->index, category, &set) ? prune_set(retention, &set, over)
                                                                           : 0;
}

static bool is_swept_by(const char *type, const void *context)
{
    const struct sweep *sweep = context;
    return store_keep_ms(sweep->settings, type, sweep->category == CATEGORY_SUCCEEDED) == sweep->keep_ms;
}

static int64_t prune_aged(struct retention *retention, int64_t now)
{
    struct task_index *index = retention->index;
    int64_t count = 0;
    FOR_SWEEPS(sweep, retention)
    {
        int64_t added_at = index->oldest_finish[sweep->category];
        if (added_at != INT64_MAX && added_at / 1000 <= sweep->at.second)
            sweep->at = (struct finished_set){.second = added_at / 1000};
    }
    /* Before pruning, which may release the children of a task's steps. */
    index->oldest_finish[CATEGORY_SUCCEEDED] = index->oldest_finish[CATEGORY_FAILED] = INT64_MAX;
    FOR_SWEEPS(sweep, retention)
    {
        if (sweep_due_at(sweep) > now)
            continue;
        bool found = task_index_next(index, sweep->category, &sweep->at, is_swept_by, sweep);
        if (sweep_due_at(sweep) <= now)
            count += found ? prune_set(retention, &sweep->at, CHUNK_ROWS) : 1;
    }
    return count;
}

static int64_t prune_oldest(struct retention *retention)
{
    struct finished_set success, failure;
    bool has_success = task_index_oldest(retention->index, CATEGORY_SUCCEEDED, &success);
    bool has_failure = task_index_oldest(retention->index, CATEGORY_FAILED, &failure);
    if (!has_success && !has_failure)
        return 0;
    bool take_failure =
        !has_success || (has_failure && (failure.second != success.second ? failure.second < success.second
                                                                          : failure.span < success.span));
    int64_t count = prune_set(retention, take_failure ? &failure : &success, CHUNK_ROWS);
    retention_measure(retention);
    return count;
}

/* With `for_room`, whatever its age. */
static int64_t prune_batch(struct retention *retention, int64_t now, bool for_room)
{
    struct task_index *index = retention->index;
    if (!for_room && batches_due_at(retention) > now)
        return 0;
    sqlite3_stmt *row = db_query(index->db, "SELECT id, finished_at FROM batches WHERE finished_at NOT NULL"
                                            " AND id NOT IN (SELECT id FROM holds) ORDER BY finished_at");
    uint64_t id = db_next(index->db, row) ? column_id(row, 0) : 0;
    index->oldest_batch = id ? sqlite3_column_int64(row, 1) : INT64_MAX;
    sqlite3_reset(row);
    if (!id || (!for_room && batches_due_at(retention) > now))
        return 0;
    db_run(index->db, "DELETE FROM batches WHERE id = ?", NUMBER(id));
    index->totals.batches--;
    return 1;
}

static int64_t prune_keys(struct task_index *index, int64_t now)
{
    if (index->first_expiry > now)
        return 0;
    db_run(index->db,
           "DELETE FROM idempotency WHERE key IN (SELECT key FROM idempotency WHERE expires_at <= ? LIMIT ?)",
           NUMBER(now), NUMBER(CHUNK_ROWS));
    int64_t count = sqlite3_changes(index->db->handle);
    int64_t first = db_number(index->db, "SELECT min(expires_at) FROM idempotency");
    /* Waiting a second longer lets the next keys share a flush. */
    index->first_expiry = !first ? INT64_MAX : first <= now ? first : first + 1000;
    return count;
}

void retention_step(struct retention *retention, int64_t at_least)
{
    struct task_index *index = retention->index;
    int64_t now = clock_wall_ms(), until_us = clock_steady_us() + STEP_US, pruned;
    task_index_flush(index);
    do {
        pruned = prune_aged(retention, now);
        pruned += prune_excess(retention, CATEGORY_FAILED);
        pruned += prune_excess(retention, CATEGORY_SUCCEEDED);
        pruned += prune_batch(retention, now, false);
        pruned += prune_keys(index, now);
        if (is_oversize(retention))
            pruned += prune_oldest(retention);
        at_least -= pruned;
    } while (pruned > 0 && !index->db->failure && (at_least > 0 || clock_steady_us() < until_us));
    retention_measure(retention);
}

/* Submissions stop this far below the limit, so that an outcome does not at once push out its own task. */
static int64_t margin(const struct retention *retention)
{
    return MIN(retention->room_bytes / 64, CHUNK_BYTES);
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
    struct task_index *index = retention->index;
    db_run(index->db, "SAVEPOINT room");
    task_index_hold(index, needs, 1);
    /* A little more than is needed, so that the next submissions find room without all this. */
    while (!fits(retention, bytes + margin(retention)) && prune_oldest(retention))
        continue;
    while (!fits(retention, bytes) && prune_batch(retention, 0, true))
        retention_measure(retention);
    bool enough = fits(retention, bytes);
    task_index_hold(index, needs, -1);
    if (!enough) {
        db_run(index->db, "ROLLBACK TO room");
        task_index_load(index, index->db);
        retention_measure(retention);
    }
    db_run(index->db, "RELEASE room");
    return enough;
}

enum write_result retention_make_room(struct retention *retention, const struct store_write *write,
                                      int64_t bytes)
{
    if (fits(retention, bytes))
        return WRITE_DONE;
    if (bytes + margin(retention) > retention->room_bytes)
        return WRITE_TOO_LARGE;
    task_index_flush(retention->index);
    retention_measure(retention);
    if (fits(retention, bytes))
        return WRITE_DONE;
    /* Keys cannot be pruned, so past half of the room they would leave none for the results they lead to. */
    bool many_keys =
        db_number(retention->index->db, "SELECT key_bytes FROM totals") > retention->room_bytes / 2;
    if (many_keys && write->changes[0].kind == CHANGE_ADD_IDEMPOTENCY)
        return WRITE_FULL_OF_KEYS;
    return prune_for(retention, write->needs, bytes) ? WRITE_DONE
           : many_keys                               ? WRITE_FULL_OF_KEYS
                                                     : WRITE_FULL;
}
