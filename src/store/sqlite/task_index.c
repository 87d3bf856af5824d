#include "store/sqlite/task_index.h"

#include <string.h>

#include "base/clock.h"
#include "store/sqlite/rows.h"
#include "store/sqlite/span.h"

void task_index_load(struct task_index *index, struct db *db)
{
    g_autoptr(sqlite3_stmt) row =
        db_query(db, "SELECT last_id, succeeded, failed, held, batches FROM totals");
    if (!db_next(db, row))
        return;
    struct totals totals = {.last_id = column_id(row, 0), .batches = sqlite3_column_int64(row, 4)};
    for (int category = 0; category < CATEGORY_COUNT; category++)
        totals.finished[category] = sqlite3_column_int64(row, 1 + category);
    *index = (struct task_index){.db = db, .totals = totals, .stored_totals = totals, .terms.db = db};
}

/* Unfinished tasks. */

static void flush_span(struct task_index *index, struct open_span *open)
{
    if (!open->changed)
        return;
    open->changed = false;
    if (open->bits)
        db_run(index->db, "REPLACE INTO unfinished VALUES (?, ?)", NUMBER(open->span), NUMBER(open->bits));
    else
        db_run(index->db, "DELETE FROM unfinished WHERE span = ?", NUMBER(open->span));
}

static struct open_span *open_span(struct task_index *index, uint64_t id)
{
    uint64_t span = span_of(id), millisecond = id >> (ID_NODE_BITS + ID_COUNTER_BITS);
    struct open_span *open = &index->spans[(span + millisecond * 7) % OPEN_SPANS];
    if (open->known && open->span == span)
        return open;
    flush_span(index, open);
    *open = (struct open_span){.span = span, .known = true};
    if (span <= span_of(index->totals.last_id))
        open->bits =
            (uint64_t)db_number(index->db, "SELECT bits FROM unfinished WHERE span = ?", NUMBER(span));
    return open;
}

static void set_unfinished(struct task_index *index, uint64_t id, bool unfinished)
{
    struct open_span *open = open_span(index, id);
    open->bits = unfinished ? open->bits | span_bit(id) : open->bits & ~span_bit(id);
    open->changed = true;
}

bool task_index_is_unfinished(struct task_index *index, uint64_t id)
{
    return id % ID_STEP == 0 && (open_span(index, id)->bits & span_bit(id));
}

/* Batches. */

static void flush_deltas(struct task_index *index)
{
    for (unsigned i = 0; i < index->delta_count; i++) {
        const struct batch_delta *delta = &index->deltas[i];
        db_run(
            index->db,
            "UPDATE batches SET succeeded = succeeded + ?2, failed = failed + ?3, timed_out = timed_out + ?4,"
            " cancelled = cancelled + ?5, discarded = discarded + ?6, finished_at = CASE WHEN total ="
            " succeeded + failed + timed_out + cancelled + discarded + ?2 + ?3 + ?4 + ?5 + ?6 THEN ?7 END"
            " WHERE id = ?1",
            NUMBER(delta->id), NUMBER(delta->states[STATE_SUCCEEDED]), NUMBER(delta->states[STATE_FAILED]),
            NUMBER(delta->states[STATE_TIMED_OUT]), NUMBER(delta->states[STATE_CANCELLED]),
            NUMBER(delta->states[STATE_DISCARDED]), NUMBER(delta->finished_at));
        index->oldest_batch = MIN(index->oldest_batch, delta->finished_at);
    }
    index->delta_count = 0;
}

static void count_in_batch(struct task_index *index, const struct record *record, int change)
{
    if (!record->batch)
        return;
    unsigned i = 0;
    while (i < index->delta_count && index->deltas[i].id != record->batch)
        i++;
    if (i == PENDING_MAX) {
        flush_deltas(index);
        i = 0;
    }
    if (i == index->delta_count)
        index->deltas[index->delta_count++] = (struct batch_delta){.id = record->batch};
    index->deltas[i].states[record->state] += change;
    index->deltas[i].finished_at = MAX(index->deltas[i].finished_at, record->finished_at);
}

/* Finished tasks. */

static enum category category_of(const struct finished_set *set)
{
    if (set->second == HELD_SECOND)
        return CATEGORY_HELD;
    return set->state == STATE_SUCCEEDED ? CATEGORY_SUCCEEDED : CATEGORY_FAILED;
}

static struct finished_set set_of(uint64_t id, const struct record *record)
{
    return (struct finished_set){
        .type = record->type,
        .executor = record->executor,
        .owner = record->owner,
        .state = record->state,
        .span = span_of(id),
        .second = MAX(record->finished_at, 0) / 1000 + 1,
        .bits = span_bit(id),
    };
}

static bool have_same_prefix(const struct finished_set *a, const struct finished_set *b)
{
    return a->state == b->state && a->type == b->type && a->executor == b->executor && a->owner == b->owner;
}

static void flush_classes(struct task_index *index)
{
    for (const struct class_delta *delta = index->classes; delta < index->classes + index->class_count;
         delta++)
        if (delta->change)
            db_run(index->db,
                   "INSERT OR FAIL INTO finished_counts VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
                   "count = count + ?5",
                   PREFIX_OF(&delta->prefix), NUMBER(delta->change));
    index->class_count = 0;
}

static void count_finished(struct task_index *index, const struct finished_set *set, int change)
{
    index->totals.finished[category_of(set)] += change;
    for (unsigned i = 0; i < index->class_count; i++) {
        if (have_same_prefix(&index->classes[i].prefix, set)) {
            index->classes[i].change += change;
            return;
        }
    }
    if (index->class_count == PENDING_MAX)
        flush_classes(index);
    index->classes[index->class_count++] = (struct class_delta){*set, change};
}

static void flush_sets(struct task_index *index)
{
    for (unsigned i = 0; i < index->set_count; i++) {
        const struct finished_set *set = &index->sets[i];
        db_run(index->db,
               "INSERT OR FAIL INTO finished VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET bits = "
               "bits | ?7",
               PREFIX_OF(set), NUMBER(set->span), NUMBER(set->second), NUMBER(set->bits));
    }
    index->set_count = 0;
}

static void add_finished(struct task_index *index, const struct finished_set *set)
{
    enum category category = category_of(set);
    count_finished(index, set, __builtin_popcountll(set->bits));
    if (category != CATEGORY_HELD)
        index->oldest_finish[category] = MIN(index->oldest_finish[category], set->second * 1000);

    for (unsigned i = index->set_count; i-- > 0;) {
        struct finished_set *other = &index->sets[i];
        if (other->span == set->span && other->second == set->second && have_same_prefix(other, set)) {
            other->bits |= set->bits;
            return;
        }
    }
    if (index->set_count == PENDING_MAX)
        flush_sets(index);
    index->sets[index->set_count++] = *set;
}

/* `set` is a row as it is stored. */
static void remove_finished(struct task_index *index, const struct finished_set *set, uint64_t bits)
{
    count_finished(index, set, -__builtin_popcountll(bits));
    if (bits == set->bits)
        db_run(index->db, "DELETE FROM finished WHERE " SET_PREFIX " AND span = ?5 AND second = ?6",
               PREFIX_OF(set), NUMBER(set->span), NUMBER(set->second));
    else
        db_run(index->db, "UPDATE finished SET bits = ?7 WHERE " SET_PREFIX " AND span = ?5 AND second = ?6",
               PREFIX_OF(set), NUMBER(set->span), NUMBER(set->second), NUMBER(set->bits & ~bits));
}

static void remove_finished_task(struct task_index *index, const struct record *record)
{
    flush_sets(index);
    struct finished_set set = set_of(record->id, record);
    sqlite3_stmt *row = db_query(
        index->db, "SELECT second, bits FROM finished WHERE " SET_PREFIX " AND span = ?5 AND bits & ?6",
        PREFIX_OF(&set), NUMBER(set.span), NUMBER(set.bits));
    bool found = db_next(index->db, row);
    if (found) {
        set.second = sqlite3_column_int64(row, 0);
        set.bits = column_id(row, 1);
    }
    sqlite3_reset(row);
    if (found)
        remove_finished(index, &set, span_bit(record->id));
}

static void add_finished_task(struct task_index *index, uint64_t id, const struct record *record)
{
    struct finished_set set = set_of(id, record);
    add_finished(index, &set);
}

static void add_failure(struct task_index *index, uint64_t id, const struct record *record)
{
    if (FAILED_STATES & 1U << record->state)
        db_run(index->db, "INSERT INTO failures VALUES (?5, ?6, ?2, ?3, ?4, ?1, ?7)", PREFIX_OF(record),
               NUMBER(id), NUMBER(record_cause(record)), NUMBER(record->finished_at));
}

static void remove_failures(struct task_index *index, enum task_state state, uint64_t first, uint64_t last)
{
    if (FAILED_STATES & 1U << state)
        db_run(index->db, "DELETE FROM failures WHERE id BETWEEN ? AND ?", NUMBER(first), NUMBER(last));
}

static void add_final(struct task_index *index, uint64_t id, const struct record *record)
{
    add_finished_task(index, id, record);
    add_failure(index, id, record);
    count_in_batch(index, record, 1);
}

void task_index_add(struct task_index *index, uint64_t id, const struct record *record)
{
    INVARIANT(id % ID_STEP == 0);
    if (state_is_final(record->state))
        add_final(index, id, record);
    else
        set_unfinished(index, id, true);
    index->totals.last_id = MAX(index->totals.last_id, MAX(id, record->sequence));
}

void task_index_finish(struct task_index *index, const struct record *record)
{
    set_unfinished(index, record->id, false);
    add_final(index, record->id, record);
}

void task_index_reopen(struct task_index *index, const struct record *record)
{
    remove_finished_task(index, record);
    remove_failures(index, record->state, record->id, record->id);
    set_unfinished(index, record->id, true);
    count_in_batch(index, record, -1);
}

static void delete_tasks(struct task_index *index, enum task_state state, uint64_t first, uint64_t last,
                         bool overwrite_blobs)
{
    remove_failures(index, state, first, last);
    task_index_release_children(index, first, last);
    rows_delete(index->db, first, last, overwrite_blobs);
    terms_note_deleted(&index->terms, (int)((last - first) / ID_STEP) + 1);
}

void task_index_erase(struct task_index *index, const struct record *record)
{
    remove_finished_task(index, record);
    delete_tasks(index, record->state, record->id, record->id, true);
}

#define SET_COLUMNS "type, executor, owner, state, span, second, bits"

static struct finished_set read_set(struct db *db, sqlite3_stmt *row)
{
    struct finished_set set = {
        .type = column_name(db, row, 0),
        .executor = column_name(db, row, 1),
        .owner = column_name(db, row, 2),
        .state = (enum task_state)sqlite3_column_int(row, 3),
        .span = column_id(row, 4),
        .second = sqlite3_column_int64(row, 5),
        .bits = column_id(row, 6),
    };
    if (!set.bits || !set.type || !set.executor)
        db_record(db, SQLITE_CORRUPT);
    return set;
}

bool task_index_next(struct task_index *index, enum category category, struct finished_set *set,
                     bool (*wanted)(const char *type, const void *context), const void *context)
{
    const int passed_max = 512;
    struct db *db = index->db;
    g_autoptr(sqlite3_stmt) row = db_query(
        db,
        "SELECT " SET_COLUMNS " FROM finished"
        " WHERE (state > 4) = ?1 AND second >= ?2 AND (second > ?2 OR span >= ?3) ORDER BY second, span",
        NUMBER(category == CATEGORY_FAILED), NUMBER(MAX(set->second, HELD_SECOND + 1)), NUMBER(set->span));
    for (int passed = 0; db_next(db, row); passed++) {
        *set = read_set(db, row);
        if (!wanted || wanted(set->type, context))
            return !db->failure;
        if (passed == passed_max)
            return false;
    }
    set->second = INT64_MAX;
    return false;
}

bool task_index_oldest(struct task_index *index, enum category category, struct finished_set *set)
{
    *set = (struct finished_set){0};
    bool found = task_index_next(index, category, set, NULL, NULL);
    /* If another program has deleted rows, the stale count would keep retention busy for ever. */
    if (set->second == INT64_MAX)
        index->totals.finished[category] = 0;
    return found;
}

/* Holds. One on a batch's id plus HOLD_MEMBERS is for all the batch's tasks. */

#define HOLD_MEMBERS 1

static uint64_t held_members(struct db *db, uint64_t span, uint64_t bits)
{
    g_autoptr(sqlite3_stmt) rows =
        db_query(db,
                 "SELECT b.id, total FROM batches b CROSS JOIN holds h ON h.id = b.id + ?3"
                 " WHERE b.id BETWEEN coalesce((SELECT max(id) FROM batches WHERE id < ?1), ?1) AND ?2",
                 NUMBER(span_first_id(span, bits)), NUMBER(span_last_id(span, bits)), NUMBER(HOLD_MEMBERS));
    uint64_t held = 0;
    while (db_next(db, rows)) {
        uint64_t batch = column_id(rows, 0), last = batch + column_id(rows, 1) * ID_STEP;
        for (uint64_t id = MAX(batch, span_first_id(span, bits)); id <= last && span_of(id) == span;
             id += ID_STEP)
            held |= span_bit(id);
    }
    return held;
}

static uint64_t held_among(struct task_index *index, uint64_t span, uint64_t bits)
{
    g_autoptr(sqlite3_stmt) rows =
        db_query(index->db, "SELECT id FROM holds WHERE id BETWEEN ? AND ?",
                 NUMBER(span_first_id(span, bits)), NUMBER(span_last_id(span, bits)));
    uint64_t held = held_members(index->db, span, bits);
    while (db_next(index->db, rows))
        held |= span_bit(column_id(rows, 0));
    return held & bits;
}

bool task_index_is_held(struct task_index *index, uint64_t id, int64_t own)
{
    return db_number(index->db, "SELECT count FROM holds WHERE id = ?", NUMBER(id)) > own ||
           held_members(index->db, span_of(id), span_bit(id)) & span_bit(id);
}

void task_index_prune(struct task_index *index, const struct finished_set *set, uint64_t bits)
{
    remove_finished(index, set, bits);
    struct finished_set held = *set;
    held.second = HELD_SECOND;
    held.bits = held_among(index, set->span, bits);
    if (held.bits)
        add_finished(index, &held);
    for (bits &= ~held.bits; bits;) {
        uint64_t run = span_take_run(&bits);
        delete_tasks(index, set->state, span_first_id(set->span, run), span_last_id(set->span, run), false);
    }
}

/* No blocked task needs `id` any more. If retention has skipped it, it must see it again. */
static void release(struct task_index *index, uint64_t id)
{
    int64_t batch_end = db_number(index->db, "SELECT finished_at FROM batches WHERE id = ?", NUMBER(id));
    if (batch_end)
        index->oldest_batch = MIN(index->oldest_batch, batch_end);
    if (index->totals.finished[CATEGORY_HELD] == 0)
        return;
    g_autoptr(stored_record) record = rows_get(index->db, id, 0);
    if (record && state_is_final(record->state)) {
        remove_finished_task(index, record);
        add_finished_task(index, id, record);
    }
}

/* A set at a time, as if all had finished with the batch. Retention holds again those that others need. */
static void release_members(struct task_index *index, uint64_t batch, uint64_t total)
{
    if (index->totals.finished[CATEGORY_HELD] == 0)
        return;
    struct db *db = index->db;
    int64_t end =
        db_number(db, "SELECT finished_at FROM batches WHERE id = ?", NUMBER(batch)) ?: clock_wall_ms();
    g_autoptr(GArray) sets = g_array_new(false, false, sizeof(struct finished_set));
    flush_sets(index);
    sqlite3_stmt *rows =
        db_query(db,
                 "SELECT " SET_COLUMNS " FROM finished"
                 " WHERE (state > 4) IN (0, 1) AND second = ? AND span BETWEEN ? AND ?",
                 NUMBER(HELD_SECOND), NUMBER(span_of(batch)), NUMBER(span_of(batch + total * ID_STEP)));
    while (db_next(db, rows))
        g_array_append_vals(sets, (struct finished_set[]){read_set(db, rows)}, 1);
    sqlite3_reset(rows);
    for (guint i = 0; i < sets->len; i++) {
        struct finished_set *set = &g_array_index(sets, struct finished_set, i);
        remove_finished(index, set, set->bits);
        set->second = end / 1000 + 1;
        add_finished(index, set);
    }
}

/* Whether any hold on it remains. */
static bool add_holds(struct db *db, uint64_t id, int64_t count)
{
    int64_t holders = count + db_number(db, "SELECT count FROM holds WHERE id = ?", NUMBER(id));
    if (holders > 0)
        db_run(db, "REPLACE INTO holds VALUES (?, ?)", NUMBER(id), NUMBER(holders));
    else
        db_run(db, "DELETE FROM holds WHERE id = ?", NUMBER(id));
    return holders > 0;
}

void task_index_hold_one(struct task_index *index, uint64_t id, int64_t count)
{
    if (!add_holds(index->db, id, count))
        release(index, id);
}

void task_index_hold(struct task_index *index, const GArray *ids, int64_t count)
{
    for (guint i = 0; ids && i < ids->len; i++)
        task_index_hold_one(index, g_array_index(ids, uint64_t, i), count);
}

void task_index_hold_children(struct task_index *index, const struct step *step, int64_t count)
{
    g_autoptr(GArray) ids = step_children(step);
    if (step->batch)
        task_index_hold_one(index, step->batch, count);
    task_index_hold(index, ids, count);
}

void task_index_release_children(struct task_index *index, uint64_t first, uint64_t last)
{
    struct db *db = index->db;
    g_autoptr(sqlite3_stmt) rows = db_query(
        db, "SELECT name, head FROM steps WHERE task BETWEEN ? AND ? AND holds", NUMBER(first), NUMBER(last));
    bool any = false;
    for (struct step *step; (step = rows_next_step(db, rows)); step_free(step), any = true)
        task_index_hold_children(index, step, -1);
    if (any)
        db_run(db, "UPDATE steps SET holds = 0 WHERE task BETWEEN ? AND ? AND holds", NUMBER(first),
               NUMBER(last));
}

void task_index_hold_members(struct task_index *index, const GArray *ids, int64_t count)
{
    for (guint i = 0; ids && i < ids->len; i++) {
        uint64_t id = g_array_index(ids, uint64_t, i);
        int64_t total = db_number(index->db, "SELECT total FROM batches WHERE id = ?", NUMBER(id));
        if (total && !add_holds(index->db, id + HOLD_MEMBERS, count))
            release_members(index, id, (uint64_t)total);
    }
}

void task_index_flush(struct task_index *index)
{
    for (unsigned i = 0; i < OPEN_SPANS; i++)
        flush_span(index, &index->spans[i]);
    flush_sets(index);
    flush_deltas(index);
    flush_classes(index);
    terms_flush(&index->terms);

    const struct totals *totals = &index->totals;
    if (memcmp(totals, &index->stored_totals, sizeof *totals) == 0)
        return;
    db_run(index->db, "UPDATE totals SET last_id = ?, succeeded = ?, failed = ?, held = ?, batches = ?",
           NUMBER(totals->last_id), NUMBER(totals->finished[CATEGORY_SUCCEEDED]),
           NUMBER(totals->finished[CATEGORY_FAILED]), NUMBER(totals->finished[CATEGORY_HELD]),
           NUMBER(totals->batches));
    index->stored_totals = *totals;
}

/* Tasks of format 1. */

#define BACKFILLED_PER_COMMIT 20000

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
        if (count == BACKFILLED_PER_COMMIT)
            return column_id(rows, 0);
        g_autoptr(stored_record) record = rows_get(db, column_id(rows, 0), 0);
        if (!record)
            continue;
        terms_add(&index->terms, record, record->id, 1);
        terms_add_context(&index->terms, record->context, record->id, 1);
        add_failure(index, record->id, record);
    }
    return 0;
}

void task_index_backfill(struct task_index *index)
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
