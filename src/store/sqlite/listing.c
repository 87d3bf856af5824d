/*
 * `finished` is ordered by a prefix (type, executor, owner and state) and then by id, and there are few
 * prefixes. So a listing steps from prefix to prefix and takes the newest ids of each that matches. A batch
 * is a range of ids. The cost follows the number of prefixes and the limit, never the number of tasks.
 */
#include "store/sqlite/readers.h"
#include "store/sqlite/rows.h"
#include "store/sqlite/span.h"
#include "store/sqlite/task_index.h"

struct search {
    struct db *db;
    const struct task_filter *filter;
    uint64_t lowest; /* ids, inclusive */
    uint64_t highest;
    size_t wanted;
    GArray *ids; /* the newest so far, newest first */
};

static bool matches(const struct task_filter *filter, const struct record *record)
{
    return state_is_final(record->state) && (!filter->states || filter->states & 1U << record->state) &&
           (!filter->type || filter->type == record->type) &&
           (!filter->executor || filter->executor == record->executor) &&
           (!filter->owner || filter->owner == record->owner);
}

/* `prefix` is a record with only those four fields. */
static bool next_prefix(struct db *db, struct record *prefix)
{
    g_autoptr(sqlite3_stmt) row = db_query(db,
                                           "SELECT type, executor, owner, state FROM finished"
                                           " WHERE (type, executor, owner, state) >= (?, ?, ?, ? + 1)"
                                           " ORDER BY type, executor, owner, state",
                                           PREFIX_OF(prefix));
    if (!db_next(db, row))
        return false;
    prefix->type = column_name(db, row, 0);
    prefix->executor = column_name(db, row, 1);
    prefix->owner = column_name(db, row, 2);
    prefix->state = (enum task_state)sqlite3_column_int(row, 3);
    if (prefix->state >= STATE_COUNT)
        db_record(db, SQLITE_CORRUPT);
    return !db->failure;
}

static int newest_first(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a < b) - (a > b);
}

static void search_prefix(struct search *search, const struct record *prefix)
{
    GArray *ids = search->ids;
    uint64_t lowest =
        ids->len == search->wanted ? g_array_index(ids, uint64_t, ids->len - 1) + 1 : search->lowest;
    g_autoptr(sqlite3_stmt) rows = db_query(
        search->db,
        "SELECT span, bits FROM finished WHERE " SET_PREFIX " AND span BETWEEN ?5 AND ?6 ORDER BY span DESC",
        PREFIX_OF(prefix), NUMBER(span_of(lowest)), NUMBER(span_of(search->highest)));
    size_t before = ids->len;
    /* A span may have several rows, and is taken whole. */
    for (uint64_t span = 0; db_next(search->db, rows);) {
        if (ids->len - before >= search->wanted && column_id(rows, 0) != span)
            break;
        span = column_id(rows, 0);
        for (uint64_t bits = column_id(rows, 1); bits; bits &= bits - 1) {
            uint64_t id = span_first_id(span, bits);
            if (id >= lowest && id <= search->highest)
                g_array_append_val(ids, id);
        }
    }
    if (ids->len > before) {
        g_array_sort(ids, newest_first);
        g_array_set_size(ids, (guint)MIN(ids->len, search->wanted));
    }
}

/* Returns whether there may be more below `search->highest`, which it lowers. */
static bool add_page(struct search *search, GPtrArray *records)
{
    g_array_set_size(search->ids, 0);
    struct record prefix = {.type = "", .executor = ""};
    while (next_prefix(search->db, &prefix))
        if (matches(search->filter, &prefix))
            search_prefix(search, &prefix);

    for (guint i = 0; i < search->ids->len; i++) {
        uint64_t id = g_array_index(search->ids, uint64_t, i);
        g_autoptr(stored_record) record = id <= search->highest ? rows_get(search->db, id, 0) : NULL;
        search->highest = id - 1;
        if (record && matches(search->filter, record))
            g_ptr_array_add(records, g_steal_pointer(&record));
    }
    return search->ids->len == search->wanted;
}

GPtrArray *sqlite_list(struct backend *backend, const struct task_filter *filter, size_t limit,
                       GError **error)
{
    g_autoptr(GPtrArray) records = record_array_new();
    g_autoptr(GArray) ids = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    struct db *db = readers_borrow(backend);
    struct search search = {db, filter, 1, filter->before ? filter->before - 1 : INT64_MAX, limit, ids};
    if (filter->batch) {
        uint64_t total =
            (uint64_t)db_number(db, "SELECT total FROM batches WHERE id = ?", NUMBER(filter->batch));
        search.lowest = filter->batch + ID_STEP;
        search.highest = MIN(search.highest, filter->batch + total * ID_STEP);
    }
    /* Tasks may be pruned or reopened between finding and reading them, and a short page means the end. */
    while (search.wanted > 0 && add_page(&search, records))
        search.wanted = limit - records->len;
    return readers_return(backend, db, error) ? g_steal_pointer(&records) : NULL;
}
