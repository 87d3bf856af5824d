#include "store/sqlite/rows.h"

#include "base/id.h"
#include "model/codec.h"
#include "store/sqlite/blobs.h"
#include "store/sqlite/format_1.h"

/* From these sizes on, a value is worth a blob: any payload or result, and one that several tasks have. */
#define BLOB_BYTES (SHORT_RESULT_BYTES + 1)
#define SHARED_BLOB_BYTES 4096

static struct value store_bytes(struct row_writer *writer, uint64_t blob_id, struct value bytes)
{
    if (bytes.number < BLOB_BYTES)
        return bytes;
    if (bytes.data != writer->last_blob.data || bytes.number != writer->last_blob.number)
        writer->last_blob_id = blob_id;
    writer->last_blob = bytes;
    return blob_put(writer->db, writer->last_blob_id, bytes, 1);
}

static struct value slice(const GByteArray *bytes, size_t start, size_t end)
{
    return (struct value)BLOB(end > start ? bytes->data + start : NULL, end - start);
}

/* Binds what `users` tasks have in common: all but the id and the payload. */
static sqlite3_stmt *bind_task(struct row_writer *writer, const struct record *record, size_t users,
                               uint64_t first_id)
{
    writer->scratch->len = 0;
    codec_put_fields(writer->scratch, record, FIELDS_SUBMITTED);
    struct value fields = slice(writer->scratch, 0, writer->scratch->len);
    if (users > 1 && fields.number > BARE_ROW_BYTES && fields.number * users >= SHARED_BLOB_BYTES)
        fields = blob_put(writer->db, first_id + BLOB_FIELDS, fields, (int64_t)users);
    return db_query(
        writer->db,
        "INSERT OR FAIL INTO tasks VALUES (?10, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, NULL, NULL, ?11, ?9)",
        TEXT(record->type), TEXT(record->executor), TEXT(record->owner), NUMBER(record->state),
        NUMBER(record->priority), NUMBER(record->submitted_at), NUMBER(record->due_at), NUMBER(record->batch),
        fields);
}

static void insert_task(struct row_writer *writer, sqlite3_stmt *insert, uint64_t id, struct value payload)
{
    payload = store_bytes(writer, id + BLOB_PAYLOAD, payload);
    db_rebind(writer->db, insert, 10, &(struct value)NUMBER(id));
    db_rebind(writer->db, insert, 11, &payload);
    db_finish(writer->db, insert);
}

void rows_write_status(struct row_writer *writer, uint64_t id, const struct record *record,
                       enum change_kind kind)
{
    GByteArray *bytes = writer->scratch;
    bytes->len = 0;
    codec_put_fields(bytes, record, FIELDS_STATUS);
    size_t attempts = bytes->len;
    codec_put_attempts(bytes, record);
    size_t logs = bytes->len;
    codec_put_logs(bytes, record);
    bool requeued = kind != CHANGE_UPDATE && kind != CHANGE_INSERT_BATCH && record->sequence > id;
    if (kind < CHANGE_UPDATE && !bytes->len && !requeued && !state_is_final(record->state) &&
        !record->blocked && !record->attempts_used && !record->error && !record->result)
        return;
#define UPSERT_STATUS                                                                                    \
    "INSERT OR FAIL INTO statuses VALUES (?, ?, ?, ?, ?, ?, ?, NULL, ?, NULL, ?, ?, ?, ?, ?)"            \
    " ON CONFLICT (id) DO UPDATE SET state = ?2, executor = ?3, due_at = ?4, finished_at = ?5, alone = " \
    "NULL,"                                                                                              \
    " attempts_used = ?8, interruptions = NULL, error = ?9, result = ?12, fields = ?13, "
    db_run(writer->db,
           kind == CHANGE_REOPEN ? UPSERT_STATUS "sequence = ?6, blocked = ?7"
                                 : UPSERT_STATUS "attempts = ?10, logs = ?11",
           NUMBER(id), NUMBER(record->state), TEXT(record->executor), NUMBER(record->due_at),
           NUMBER(record->finished_at), NUMBER_IF(requeued, record->sequence),
           NUMBER(kind != CHANGE_UPDATE && record->blocked), NUMBER(record->attempts_used),
           TEXT(record->error), slice(bytes, attempts, logs), slice(bytes, logs, bytes->len),
           store_bytes(writer, id + BLOB_RESULT, db_bytes(record->result)), slice(bytes, 0, attempts));
}

void rows_insert_task(struct row_writer *writer, const struct record *record)
{
    insert_task(writer, bind_task(writer, record, 1, record->id), record->id, db_bytes(record->payload));
    rows_write_status(writer, record->id, record, CHANGE_INSERT);
}

void rows_insert_members(struct row_writer *writer, const struct batch_slice *members,
                         const struct span *lines, size_t start, size_t end)
{
    const struct record *pattern = &members->record;
    sqlite3_stmt *insert =
        bind_task(writer, pattern, end - start, pattern->batch + (members->first + 1) * ID_STEP);
    for (size_t i = start; i < end; i++)
        insert_task(writer, insert, pattern->batch + (i + 1) * ID_STEP,
                    (struct value)BLOB(lines[i].data, lines[i].size));
    for (size_t i = start; i < end && (pattern->blocked || state_is_final(pattern->state)); i++)
        rows_write_status(writer, pattern->batch + (i + 1) * ID_STEP, pattern, CHANGE_INSERT_BATCH);
}

void rows_inherit(struct db *db, uint64_t id, uint64_t parent_id, GBytes *result)
{
    struct value payload = NUMBER(parent_id + BLOB_RESULT);
    g_autoptr(stored_record) parent = NULL;
    if (!blob_share(db, parent_id + BLOB_RESULT, 1)) {
        parent = result ? NULL : rows_get(db, parent_id, PART_RESULT);
        payload = db_bytes(parent ? parent->result : result);
        if (payload.number >= SHARED_BLOB_BYTES)
            payload = blob_put(db, parent_id + BLOB_RESULT, payload, 1);
    }
    db_run(db, "UPDATE tasks SET payload = coalesce(?, payload) WHERE id = ?", payload, NUMBER(id));
}

void rows_delete(struct db *db, uint64_t first, uint64_t last, bool overwrite_blobs)
{
    blobs_release(db, first, last, overwrite_blobs);
    db_run(db, "DELETE FROM tasks WHERE id BETWEEN ? AND ?", NUMBER(first), NUMBER(last));
    db_run(db, "DELETE FROM steps WHERE task BETWEEN ? AND ?", NUMBER(first), NUMBER(last));
    db_run(db, "DELETE FROM statuses WHERE id BETWEEN ? AND ?", NUMBER(first), NUMBER(last));
}

/* A heavy column that is not asked for stays on disk. */
#define COLUMNS(X)                                                                                         \
    X(TYPE, "type")                                                                                        \
    X(EXECUTOR, "coalesce(s.executor, t.executor)")                                                        \
    X(OWNER, "owner")                                                                                      \
    X(STATE, "coalesce(s.state, t.state)")                                                                 \
    X(PRIORITY, "priority")                                                                                \
    X(SUBMITTED_AT, "submitted_at")                                                                        \
    X(DUE_AT, "coalesce(s.due_at, t.due_at)")                                                              \
    X(BATCH, "batch")                                                                                      \
    X(FIELDS, "iif(typeof(t.fields) = 'integer', (SELECT data FROM blobs WHERE id = t.fields), t.fields)") \
    X(EXTRAS, "extras")                                                                                    \
    X(AFTER, "after")                                                                                      \
    X(PAYLOAD, "CASE WHEN ?3 THEN payload END")                                                            \
    X(STATUS_ID, "s.id")                                                                                   \
    X(FINISHED_AT, "finished_at")                                                                          \
    X(SEQUENCE, "sequence")                                                                                \
    X(BLOCKED, "blocked")                                                                                  \
    X(ALONE, "alone")                                                                                      \
    X(ATTEMPTS_USED, "attempts_used")                                                                      \
    X(INTERRUPTIONS, "interruptions")                                                                      \
    X(STATUS_FIELDS, "s.fields")                                                                           \
    X(ERROR, "error")                                                                                      \
    X(ATTEMPTS, "attempts")                                                                                \
    X(STEP_PARTS, "CASE WHEN ?7 THEN (SELECT ?7 FROM steps WHERE task = t.id) END")                        \
    X(LOGS, "CASE WHEN ?4 THEN logs END")                                                                  \
    X(RESULT, "CASE WHEN ?5 OR (?6 AND typeof(result) = 'blob' AND length(result) <= ?6) THEN result END")
#define AS_COLUMN(name, sql) COLUMN_##name,
#define AS_SQL(name, sql) ", " sql
enum column { COLUMN_ID, COLUMNS(AS_COLUMN) };

sqlite3_stmt *rows_select(struct db *db, uint64_t first, uint64_t last, enum record_parts parts)
{
    return db_query(
        db,
        "SELECT t.id" COLUMNS(
            AS_SQL) " FROM tasks t LEFT JOIN statuses s ON s.id = t.id WHERE t.id BETWEEN ?1 AND ?2"
                    " AND (batch = 0 OR NOT EXISTS (SELECT 1 FROM drafts WHERE id = batch)) ORDER BY t.id",
        NUMBER(first), NUMBER(last), NUMBER(parts & PART_PAYLOAD), NUMBER(parts & PART_LOGS),
        NUMBER(parts & PART_RESULT), NUMBER(parts & PART_SHORT_RESULT ? SHORT_RESULT_BYTES : 0),
        NUMBER(parts & (PART_STEPS | PART_STEP_VALUES | PART_SIGNALS)));
}

static bool decode(sqlite3_stmt *row, enum column column, bool (*get)(const void *, size_t, struct record *),
                   struct record *record)
{
    const void *data = sqlite3_column_blob(row, column);
    return !data || get(data, (size_t)sqlite3_column_bytes(row, column), record);
}

static bool read_status(struct db *db, sqlite3_stmt *row, struct record *record)
{
    record->finished_at = sqlite3_column_int64(row, COLUMN_FINISHED_AT);
    record->sequence = MAX(record->id, column_id(row, COLUMN_SEQUENCE));
    record->blocked = sqlite3_column_int(row, COLUMN_BLOCKED);
    record->alone = sqlite3_column_int(row, COLUMN_ALONE);
    record->attempts_used = (uint32_t)sqlite3_column_int64(row, COLUMN_ATTEMPTS_USED);
    record->interruptions = (uint32_t)sqlite3_column_int64(row, COLUMN_INTERRUPTIONS);
    record->error = g_strdup(column_text(row, COLUMN_ERROR));
    record->result = column_bytes(db, row, COLUMN_RESULT);
    return decode(row, COLUMN_STATUS_FIELDS, codec_get_fields, record) &&
           decode(row, COLUMN_ATTEMPTS, codec_get_attempts, record) &&
           decode(row, COLUMN_LOGS, codec_get_logs, record);
}

struct step *rows_next_step(struct db *db, sqlite3_stmt *rows)
{
    if (!db_next(db, rows))
        return NULL;
    const void *head = sqlite3_column_blob(rows, 1);
    struct step *step = step_decode(column_text(rows, 0), head, (size_t)sqlite3_column_bytes(rows, 1));
    if (!step)
        db_record(db, SQLITE_CORRUPT);
    else if (sqlite3_column_count(rows) > 2)
        step->value = column_bytes(db, rows, 2);
    return step;
}

GBytes *rows_get_signal(struct db *db, uint64_t id, const char *name)
{
    g_autoptr(sqlite3_stmt) row = db_query(
        db, "SELECT value FROM steps WHERE task = ? AND signal = 1 AND name = ?", NUMBER(id), TEXT(name));
    return db_next(db, row) ? column_bytes(db, row, 0) ?: bytes_new_empty() : NULL;
}

static bool read_steps(struct db *db, struct record *record, enum record_parts parts)
{
    for (int signal = 0; parts && signal <= ((parts & PART_SIGNALS) != 0); signal++) {
        g_autoptr(sqlite3_stmt) rows = db_query(
            db, "SELECT name, head, CASE WHEN ? THEN value END FROM steps WHERE task = ? AND signal = ?",
            NUMBER(parts & PART_STEP_VALUES), NUMBER(record->id), NUMBER(signal));
        for (struct step *step; (step = rows_next_step(db, rows));)
            steps_put(signal ? &record->signals : &record->steps, step);
    }
    return !db->failure;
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
        .payload = column_bytes(db, rows, COLUMN_PAYLOAD),
    };
    if (record->type && record->executor && record->state < STATE_COUNT && !db->failure &&
        decode(rows, COLUMN_FIELDS, codec_get_fields, record) &&
        decode(rows, COLUMN_EXTRAS, format_1_get_extras, record) &&
        decode(rows, COLUMN_AFTER, format_1_get_after, record) &&
        read_steps(db, record, sqlite3_column_int(rows, COLUMN_STEP_PARTS)) &&
        (!column_id(rows, COLUMN_STATUS_ID) || read_status(db, rows, record)))
        return g_steal_pointer(&record);
    db_record(db, SQLITE_CORRUPT);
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
        db_record(db, SQLITE_CORRUPT);
        return false;
    }
    idempotency->id = column_id(rows, 0);
    memcpy(idempotency->fingerprint, sqlite3_column_blob(rows, 1), FINGERPRINT_SIZE);
    return true;
}

static GBytes *copy_column(sqlite3_stmt *row, int column)
{
    const void *data = sqlite3_column_blob(row, column);
    return data ? g_bytes_new(data, (size_t)sqlite3_column_bytes(row, column)) : NULL;
}

GPtrArray *rows_get_schedules(struct db *db)
{
    GPtrArray *schedules = stored_schedules_new();
    g_autoptr(sqlite3_stmt) rows = db_query(
        db, "SELECT name, version, definition, state FROM schedule_states LEFT JOIN schedules USING (name)");
    while (db_next(db, rows)) {
        struct stored_schedule schedule = {g_strdup(column_text(rows, 0)), column_id(rows, 1),
                                           .definition = copy_column(rows, 2), .state = copy_column(rows, 3)};
        g_ptr_array_add(schedules, g_memdup2(&schedule, sizeof schedule));
    }
    return schedules;
}
