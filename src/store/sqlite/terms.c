#include "store/sqlite/terms.h"

#include <string.h>

#include "base/id.h"

#define BUCKETS 64
#define INSPECT_EVERY_DELETED 512
#define SAMPLES 16

/* These are stored, as part of each hash. */
enum term_kind { TERM_KEY = 1, TERM_GROUP, TERM_PARENT, TERM_SCHEDULE, TERM_CONTEXT };

/* FNV-1a, folded. */
static uint32_t hash_of(enum term_kind kind, const void *data, size_t size)
{
    const uint64_t prime = 0x100000001b3;
    uint64_t hash = (UINT64_C(0xcbf29ce484222325) ^ kind) * prime;
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)data)[i]) * prime;
    return (uint32_t)(hash ^ hash >> 32);
}

static uint32_t hash_of_text(enum term_kind kind, const char *text)
{
    return hash_of(kind, text, strlen(text));
}

static uint32_t hash_of_parent(uint64_t id)
{
    return hash_of(TERM_PARENT, &(uint64_t){GUINT64_TO_LE(id)}, sizeof id);
}

/* Between the stored byte order and this machine's, either way. */
static struct term_entry converted(struct term_entry entry)
{
    return (struct term_entry){GUINT32_TO_LE(entry.hash), GUINT32_TO_LE(entry.count),
                               GUINT64_TO_LE(entry.first_id)};
}

static size_t entry_count(sqlite3_stmt *row)
{
    return (size_t)sqlite3_column_bytes(row, 0) / sizeof(struct term_entry);
}

static struct term_entry entry_at(const void *entries, size_t index)
{
    struct term_entry entry;
    memcpy(&entry, (const char *)entries + index * sizeof entry, sizeof entry);
    return converted(entry);
}

static struct id_run run_of(struct term_entry entry)
{
    return (struct id_run){entry.first_id, entry.first_id + (entry.count - 1) * ID_STEP};
}

/* Writing. */

static void make_segment(struct db *db)
{
    GByteArray *buckets[BUCKETS];
    for (int i = 0; i < BUCKETS; i++)
        buckets[i] = g_byte_array_new();
    struct id_run ids = {UINT64_MAX, 0};
    sqlite3_stmt *rows = db_query(db, "SELECT entries FROM recent_terms ORDER BY total");
    while (db_next(db, rows)) {
        const uint8_t *entries = sqlite3_column_blob(rows, 0);
        for (size_t i = 0, count = entry_count(rows); i < count; i++) {
            struct term_entry entry = entry_at(entries, i);
            g_byte_array_append(buckets[entry.hash % BUCKETS], entries + i * sizeof entry, sizeof entry);
            ids = (struct id_run){MIN(ids.first, entry.first_id), MAX(ids.last, run_of(entry).last)};
        }
    }
    sqlite3_reset(rows);
    db_run(db, "DELETE FROM recent_terms");
    db_run(db, "INSERT INTO term_segments VALUES (NULL, ?, ?)", NUMBER(ids.first), NUMBER(ids.last));
    int64_t segment = sqlite3_last_insert_rowid(db->handle);
    for (int i = 0; i < BUCKETS; i++) {
        if (buckets[i]->len)
            db_run(db, "INSERT INTO terms VALUES (?, ?)", NUMBER(segment * BUCKETS + i),
                   BLOB(buckets[i]->data, buckets[i]->len));
        g_byte_array_unref(buckets[i]);
    }
}

/* A recent row's key is the number of entries up to its end. */
void terms_flush(struct terms *terms)
{
    if (!terms->pending_count)
        return;
    struct db *db = terms->db;
    int64_t total = db_number(db, "SELECT max(total) FROM recent_terms") + terms->pending_count;
    db_run(db, "INSERT OR FAIL INTO recent_terms VALUES (?, ?)", NUMBER(total),
           BLOB(terms->pending, terms->pending_count * sizeof *terms->pending));
    terms->pending_count = 0;
    if (total >= SEGMENT_ENTRIES)
        make_segment(db);
}

static void add(struct terms *terms, uint32_t hash, uint64_t first_id, size_t count)
{
    if (terms->pending_count == PENDING_TERMS)
        terms_flush(terms);
    if (count)
        terms->pending[terms->pending_count++] =
            converted((struct term_entry){hash, (uint32_t)count, first_id});
}

void terms_add(struct terms *terms, const struct record *record, uint64_t first_id, size_t count)
{
    if (record->key)
        add(terms, hash_of_text(TERM_KEY, record->key), first_id, count);
    if (record->group)
        add(terms, hash_of_text(TERM_GROUP, record->group), first_id, count);
    if (record->parent)
        add(terms, hash_of_parent(record->parent), first_id, count);
    if (record->schedule)
        add(terms, hash_of_text(TERM_SCHEDULE, record->schedule), first_id, count);
}

void terms_add_context(struct terms *terms, const char *context, uint64_t first_id, size_t count)
{
    for (const char *line = context, *end; line && *line; line = end + (*end != '\0')) {
        end = strchrnul(line, '\n');
        if (g_str_has_prefix(line, CONTEXT_PREFIX))
            add(terms, hash_of(TERM_CONTEXT, line, (size_t)(end - line)), first_id, count);
    }
}

/* Removing dead entries. */

/* `gap` remembers ids that have no task, since pruning leaves long stretches of them. */
static bool is_alive(struct db *db, struct term_entry entry, struct id_run *gap)
{
    struct id_run run = run_of(entry);
    if (run.first < gap->first || run.first > gap->last) {
        int64_t next = db_number(db, "SELECT min(id) FROM tasks WHERE id >= ?", NUMBER(run.first));
        *gap = (struct id_run){run.first, (uint64_t)next - 1};
    }
    return run.last > gap->last;
}

static GByteArray *read_segment(struct db *db, int64_t segment, size_t bytes_wanted)
{
    GByteArray *entries = g_byte_array_new();
    g_autoptr(sqlite3_stmt) rows = db_query(db, "SELECT entries FROM terms WHERE id BETWEEN ? AND ?",
                                            NUMBER(segment * BUCKETS), NUMBER((segment + 1) * BUCKETS - 1));
    while (entries->len < bytes_wanted && db_next(db, rows)) {
        const void *data = sqlite3_column_blob(rows, 0);
        g_byte_array_append(entries, data, (guint)(entry_count(rows) * sizeof(struct term_entry)));
    }
    return entries;
}

static bool is_mostly_dead(struct db *db, int64_t segment)
{
    g_autoptr(GByteArray) entries = read_segment(db, segment, SAMPLES * sizeof(struct term_entry));
    size_t count = entries->len / sizeof(struct term_entry), alive = 0;
    struct id_run gap = {0};
    for (size_t i = 0; count && i < SAMPLES; i++)
        alive += is_alive(db, entry_at(entries->data, i * count / SAMPLES), &gap);
    return alive <= SAMPLES / 4;
}

static void dissolve(struct terms *terms, int64_t segment)
{
    struct db *db = terms->db;
    g_autoptr(GByteArray) entries = read_segment(db, segment, SIZE_MAX);
    db_run(db, "DELETE FROM terms WHERE id BETWEEN ? AND ?", NUMBER(segment * BUCKETS),
           NUMBER((segment + 1) * BUCKETS - 1));
    db_run(db, "DELETE FROM term_segments WHERE id = ?", NUMBER(segment));
    struct id_run gap = {0};
    for (size_t i = 0; i < entries->len / sizeof(struct term_entry); i++) {
        struct term_entry entry = entry_at(entries->data, i);
        if (is_alive(db, entry, &gap))
            add(terms, entry.hash, entry.first_id, entry.count);
    }
}

/* The segments take turns. */
void terms_note_deleted(struct terms *terms, int count)
{
    terms->deleted += count;
    if (terms->deleted < INSPECT_EVERY_DELETED)
        return;
    terms->deleted = 0;
    terms->inspected =
        db_number(terms->db, "SELECT min(id) FROM term_segments WHERE id > ?", NUMBER(terms->inspected));
    if (terms->inspected && is_mostly_dead(terms->db, terms->inspected))
        dissolve(terms, terms->inspected);
}

/* Reading. */

static void add_matches(struct db *db, sqlite3_stmt *rows, uint32_t hash, struct candidates *candidates)
{
    while (db_next(db, rows)) {
        const void *entries = sqlite3_column_blob(rows, 0);
        for (size_t i = entry_count(rows); i-- > 0;) {
            struct term_entry entry = entry_at(entries, i);
            if (entry.hash == hash)
                candidates_add_run(candidates, run_of(entry));
        }
    }
    sqlite3_reset(rows);
}

/* Of several terms it takes the one that is likely to have the fewest tasks. */
bool terms_find(struct db *db, const struct task_filter *filter, struct candidates *candidates)
{
    uint32_t hash;
    if (filter->parent)
        hash = hash_of_parent(filter->parent);
    else if (filter->key)
        hash = hash_of_text(TERM_KEY, filter->key);
    else if (filter->schedule)
        hash = hash_of_text(TERM_SCHEDULE, filter->schedule);
    else if (filter->contexts[0])
        hash = hash_of_text(TERM_CONTEXT, filter->contexts[0]);
    else if (filter->group)
        hash = hash_of_text(TERM_GROUP, filter->group);
    else
        return false;

    add_matches(db, db_query(db, "SELECT entries FROM recent_terms ORDER BY total DESC"), hash, candidates);
    g_autoptr(sqlite3_stmt) segments =
        db_query(db, "SELECT id, last_id FROM term_segments WHERE first_id <= ? ORDER BY last_id DESC",
                 NUMBER(candidates->highest));
    while (db_next(db, segments) && column_id(segments, 1) >= candidates->lowest) {
        uint64_t bucket = column_id(segments, 0) * BUCKETS + hash % BUCKETS;
        add_matches(db, db_query(db, "SELECT entries FROM terms WHERE id = ?", NUMBER(bucket)), hash,
                    candidates);
    }
    return true;
}
