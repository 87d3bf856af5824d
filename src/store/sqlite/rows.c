#include "store/sqlite/rows.h"

#include "base/id.h"
#include "store/codec.h"
#include "store/wire.h"

/* Fields that most tasks lack share a column, since every column costs every task time. */
static void put_extras(GByteArray *out, const struct record *record)
{
    if (!record->timeout_ms && !record->parent && !record->depth && !record->inherits && !record->then &&
        !record->on_failure && !record->key && !record->context)
        return;
    uint8_t *at = wire_reserve(out, (size_t)4 * WIRE_NUMBER_MAX + wire_text_room(record->then) +
                                        wire_text_room(record->on_failure) + wire_text_room(record->key) +
                                        wire_text_room(record->context));
    at = wire_put_number(at, (uint64_t)record->timeout_ms);
    at = wire_put_number(at, record->parent);
    at = wire_put_number(at, record->depth);
    at = wire_put_number(at, record->inherits);
    at = wire_put_text(at, record->then);
    at = wire_put_text(at, record->on_failure);
    at = wire_put_text(at, record->key);
    wire_finish(out, wire_put_text(at, record->context));
}

static const char *get_name(struct wire *in)
{
    g_autofree char *text = wire_get_text(in);
    return text ? g_intern_string(text) : NULL;
}

static bool get_extras(const void *data, size_t size, struct record *record)
{
    struct wire in = wire_over(data, size);
    record->timeout_ms = (int64_t)wire_get_number(&in);
    record->parent = wire_get_number(&in);
    record->depth = (uint8_t)wire_get_number(&in);
    record->inherits = wire_get_number(&in) != 0;
    record->then = get_name(&in);
    record->on_failure = get_name(&in);
    record->key = wire_get_text(&in);
    record->context = wire_get_text(&in);
    return wire_ended_well(&in);
}

typedef void put_part(GByteArray *out, const struct record *record);

/* Encodes two parts side by side. They last until `scratch` is used again. */
static void encode_pair(GByteArray *scratch, const struct record *record, put_part *first, put_part *second,
                        struct value values[2])
{
    scratch->len = 0;
    first(scratch, record);
    size_t middle = scratch->len;
    second(scratch, record);
    values[0] = (struct value)BLOB(middle ? scratch->data : NULL, middle);
    values[1] =
        (struct value)BLOB(scratch->len > middle ? scratch->data + middle : NULL, scratch->len - middle);
}

#define PAYLOAD_PARAMETER 12

static sqlite3_stmt *bind_task(struct db *db, GByteArray *scratch, const struct record *record)
{
    struct value parts[2];
    encode_pair(scratch, record, put_extras, codec_put_after, parts);
    return db_query(db, "INSERT OR FAIL INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    NUMBER(record->id), TEXT(record->type), TEXT(record->executor), TEXT(record->owner),
                    NUMBER(record->state), NUMBER(record->priority), NUMBER(record->submitted_at),
                    NUMBER(record->due_at), NUMBER(record->batch), parts[0], parts[1],
                    db_bytes(record->payload));
}

/* `sequence` and `blocked` count only if the task has no status yet. */
static sqlite3_stmt *bind_status(struct db *db, GByteArray *scratch, const struct record *record,
                                 uint64_t sequence, bool blocked)
{
    struct value parts[2];
    encode_pair(scratch, record, codec_put_attempts, codec_put_logs, parts);
    return db_query(
        db,
        "INSERT OR FAIL INTO statuses VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        " ON CONFLICT (id) DO UPDATE SET state = ?2, executor = ?3, due_at = ?4, finished_at = ?5,"
        " alone = ?8, attempts_used = ?9, interruptions = ?10, error = ?11, attempts = ?12,"
        " logs = ?13, result = ?14",
        NUMBER(record->id), NUMBER(record->state), TEXT(record->executor), NUMBER(record->due_at),
        NUMBER(record->finished_at), NUMBER_IF(sequence > record->id, sequence), NUMBER(blocked),
        NUMBER(record->alone), NUMBER(record->attempts_used), NUMBER(record->interruptions),
        TEXT(record->error), parts[0], parts[1], db_bytes(record->result));
}

static bool has_status(const struct record *record)
{
    return state_is_final(record->state) || record->blocked || record->sequence > record->id ||
           record->alone || record->attempts_used || record->interruptions || record->attempt_count ||
           record->error || record->result;
}

void rows_insert_task(struct db *db, GByteArray *scratch, const struct record *record)
{
    db_finish(db, bind_task(db, scratch, record));
    if (has_status(record))
        db_finish(db, bind_status(db, scratch, record, record->sequence, record->blocked));
}

void rows_insert_batch_tasks(struct db *db, GByteArray *scratch, const struct record *pattern,
                             const struct span *lines, size_t count)
{
    sqlite3_stmt *insert = bind_task(db, scratch, pattern);
    for (size_t i = 0; i < count && !db->failure; i++) {
        sqlite3_bind_int64(insert, 1, (int64_t)(pattern->batch + (i + 1) * ID_STEP));
        db_note(db,
                sqlite3_bind_blob64(insert, PAYLOAD_PARAMETER, lines[i].data, lines[i].size, SQLITE_STATIC));
        db_finish(db, insert);
    }
    struct record shared = *pattern;
    shared.sequence = 0;
    if (!has_status(&shared))
        return;
    insert = bind_status(db, scratch, &shared, 0, shared.blocked);
    for (size_t i = 0; i < count && !db->failure; i++) {
        sqlite3_bind_int64(insert, 1, (int64_t)(pattern->batch + (i + 1) * ID_STEP));
        db_finish(db, insert);
    }
}

void rows_update_status(struct db *db, GByteArray *scratch, const struct record *record)
{
    db_finish(db, bind_status(db, scratch, record, 0, false));
}

void rows_delete(struct db *db, uint64_t first, uint64_t last)
{
    db_run(db, "DELETE FROM tasks WHERE id BETWEEN ? AND ?", NUMBER(first), NUMBER(last));
    db_run(db, "DELETE FROM statuses WHERE id BETWEEN ? AND ?", NUMBER(first), NUMBER(last));
}

/* A heavy column that is not asked for stays on disk. */
#define COLUMNS(X)                                  \
    X(TYPE, "type")                                 \
    X(EXECUTOR, "coalesce(s.executor, t.executor)") \
    X(OWNER, "owner")                               \
    X(STATE, "coalesce(s.state, t.state)")          \
    X(PRIORITY, "priority")                         \
    X(SUBMITTED_AT, "submitted_at")                 \
    X(DUE_AT, "coalesce(s.due_at, t.due_at)")       \
    X(BATCH, "batch")                               \
    X(EXTRAS, "extras")                             \
    X(AFTER, "after")                               \
    X(PAYLOAD, "CASE WHEN ?3 THEN payload END")     \
    X(STATUS_ID, "s.id")                            \
    X(FINISHED_AT, "finished_at")                   \
    X(SEQUENCE, "sequence")                         \
    X(BLOCKED, "blocked")                           \
    X(ALONE, "alone")                               \
    X(ATTEMPTS_USED, "attempts_used")               \
    X(INTERRUPTIONS, "interruptions")               \
    X(ERROR, "error")                               \
    X(ATTEMPTS, "attempts")                         \
    X(LOGS, "CASE WHEN ?4 THEN logs END")           \
    X(RESULT, "CASE WHEN length(result) <= ?5 THEN result END")
#define AS_COLUMN(name, sql) COLUMN_##name,
#define AS_SQL(name, sql) ", " sql
enum column { COLUMN_ID, COLUMNS(AS_COLUMN) };

sqlite3_stmt *rows_select(struct db *db, uint64_t first, uint64_t last, enum record_parts parts)
{
    int64_t result_bytes = parts & PART_RESULT         ? INT64_MAX
                           : parts & PART_SHORT_RESULT ? SHORT_RESULT_BYTES
                                                       : -1;
    return db_query(db,
                    "SELECT t.id" COLUMNS(AS_SQL) " FROM tasks t LEFT JOIN statuses s ON s.id = t.id"
                                                  " WHERE t.id BETWEEN ?1 AND ?2 ORDER BY t.id",
                    NUMBER(first), NUMBER(last), NUMBER(parts & PART_PAYLOAD), NUMBER(parts & PART_LOGS),
                    NUMBER(result_bytes));
}

static bool decode(sqlite3_stmt *row, enum column column, bool (*get)(const void *, size_t, struct record *),
                   struct record *record)
{
    const void *data = sqlite3_column_blob(row, column);
    return !data || get(data, (size_t)sqlite3_column_bytes(row, column), record);
}

static bool read_status(sqlite3_stmt *row, struct record *record)
{
    record->finished_at = sqlite3_column_int64(row, COLUMN_FINISHED_AT);
    record->sequence = MAX(record->id, column_id(row, COLUMN_SEQUENCE));
    record->blocked = sqlite3_column_int(row, COLUMN_BLOCKED);
    record->alone = sqlite3_column_int(row, COLUMN_ALONE);
    record->attempts_used = (uint32_t)sqlite3_column_int64(row, COLUMN_ATTEMPTS_USED);
    record->interruptions = (uint32_t)sqlite3_column_int64(row, COLUMN_INTERRUPTIONS);
    record->error = g_strdup(column_text(row, COLUMN_ERROR));
    record->result = column_bytes(row, COLUMN_RESULT);
    return decode(row, COLUMN_ATTEMPTS, codec_get_attempts, record) &&
           decode(row, COLUMN_LOGS, codec_get_logs, record);
}

struct record *rows_next(struct db *db, sqlite3_stmt *rows)
{
    if (!db_next(db, rows))
        return NULL;
    g_autoptr(stored_record) record = g_new(struct record, 1);
    uint64_t id = column_id(rows, COLUMN_ID);
    *record = (struct record){
        .id = id,
        .sequence = id,
        .type = column_name(db, rows, COLUMN_TYPE),
        .executor = column_name(db, rows, COLUMN_EXECUTOR),
        .owner = column_name(db, rows, COLUMN_OWNER),
        .state = (enum task_state)sqlite3_column_int(rows, COLUMN_STATE),
        .priority = sqlite3_column_int(rows, COLUMN_PRIORITY),
        .submitted_at = sqlite3_column_int64(rows, COLUMN_SUBMITTED_AT),
        .due_at = sqlite3_column_int64(rows, COLUMN_DUE_AT),
        .batch = column_id(rows, COLUMN_BATCH),
        .payload = column_bytes(rows, COLUMN_PAYLOAD),
    };
    if (record->type && record->executor && record->state < STATE_COUNT &&
        decode(rows, COLUMN_EXTRAS, get_extras, record) &&
        decode(rows, COLUMN_AFTER, codec_get_after, record) &&
        (!column_id(rows, COLUMN_STATUS_ID) || read_status(rows, record)))
        return g_steal_pointer(&record);
    db_note(db, SQLITE_CORRUPT);
    return NULL;
}

struct record *rows_get(struct db *db, uint64_t id, enum record_parts parts)
{
    g_autoptr(sqlite3_stmt) rows = rows_select(db, id, id, parts);
    return rows_next(db, rows);
}

bool rows_next_batch(struct db *db, sqlite3_stmt *rows, struct batch_record *batch)
{
    if (!db_next(db, rows))
        return false;
    *batch = (struct batch_record){
        .id = column_id(rows, 0),
        .owner = column_name(db, rows, 1),
        .total = (uint32_t)sqlite3_column_int64(rows, 2),
    };
    for (int state = STATE_SUCCEEDED; state < STATE_COUNT; state++)
        batch->states[state] = (uint32_t)sqlite3_column_int64(rows, 3 + state - STATE_SUCCEEDED);
    return true;
}

bool rows_next_idempotency(struct db *db, sqlite3_stmt *rows, struct idempotency *idempotency)
{
    if (!db_next(db, rows))
        return false;
    if (sqlite3_column_bytes(rows, 1) != FINGERPRINT_SIZE) {
        db_note(db, SQLITE_CORRUPT);
        return false;
    }
    idempotency->id = column_id(rows, 0);
    memcpy(idempotency->fingerprint, sqlite3_column_blob(rows, 1), FINGERPRINT_SIZE);
    return true;
}
