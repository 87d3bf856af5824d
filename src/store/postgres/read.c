#include <string.h>

#include "base/error.h"
#include "base/id.h"
#include "store/postgres/postgres.h"

#define REPORTED(column)                                                         \
    "CASE WHEN node <> 0 THEN (SELECT " #column " FROM taskd.progress_report s " \
    "WHERE s.node = t.node AND s.id = t.id AND s.fence = t.fence) END AS " #column ","
/* clang-format off */
#define LIGHT_COLUMNS \
    "t.id, submitted_at, due_at, batch, parent, priority, depth, blocked, inherits, type, owner, after, executor," \
    "state, finished_at, holds_key, attempts_used, error, attempts, status_fields, lost, claimed_at, wait, wait_numbers," \
    OWN_OR_BATCHS(context) " AS context," OWN_OR_BATCHS(fields) " AS fields," \
    REPORTED(thread) REPORTED(plugin) REPORTED(progress) \
    "CASE WHEN NOT final THEN (SELECT handler FROM taskd.type WHERE name = t.type) END AS handler," \
    "CASE WHEN node <> 0 THEN (SELECT name FROM taskd.node n WHERE n.id = node) END AS holder"
/* clang-format on */

static GPtrArray *read_records(struct backend *backend, const char *sql, const struct pack *arguments,
                               GError **error)
{
    g_autoptr(PGresult) result = postgres_read(postgres_of(backend), sql, arguments, error);
    if (!result)
        return NULL;
    struct record_columns columns;
    record_columns_find(&columns, result);
    GPtrArray *records = record_array_new();
    for (struct row row = {result, 0}; row.number < PQntuples(result); row.number++)
        g_ptr_array_add(records, record_from_row(row, &columns, NULL));
    return records;
}

static bool not_found(const char *what, uint64_t id, GError **error)
{
    char text[ID_TEXT_SIZE];
    return error_set(error, ERROR_NOT_FOUND, "there is no %s %s", what, id_format(id, text));
}

struct record *postgres_get(struct backend *backend, uint64_t id, enum record_parts parts, GError **error)
{
    AUTO_PACK arguments = {0};
    pack_bigint(&arguments, (int64_t)id);
    pack_bool(&arguments, parts & PART_PAYLOAD);
    pack_bool(&arguments, parts & PART_LOGS);
    pack_int(&arguments, parts & PART_RESULT         ? INT32_MAX
                         : parts & PART_SHORT_RESULT ? SHORT_RESULT_BYTES
                                                     : -1);
    pack_bool(&arguments, parts & (PART_STEPS | PART_STEP_VALUES));
    pack_bool(&arguments, parts & PART_STEP_VALUES);
    g_autoptr(GPtrArray) records = read_records(
        backend,
        "SELECT " LIGHT_COLUMNS
        ", CASE WHEN $2 THEN coalesce(payload, taskd.result_of(payload_from), '') END AS payload,"
        "CASE WHEN $5 THEN taskd.steps_of(id, $6) END AS steps,"
        "CASE WHEN node <> 0 THEN (SELECT cancelling FROM taskd.task WHERE id = $1) END AS cancelling,"
        "CASE WHEN $3 THEN logs END AS logs, CASE WHEN octet_length(result) <= $4 THEN result END AS result "
        "FROM taskd.every_task t WHERE id = $1",
        &arguments, error);
    if (!records || (records->len == 0 && !not_found("task", id, error)))
        return NULL;
    return g_ptr_array_steal_index(records, 0);
}

GPtrArray *postgres_get_many(struct backend *backend, const uint64_t *ids, size_t count, GError **error)
{
    AUTO_PACK arguments = {0};
    pack_ids(&arguments, &(GArray){.data = (char *)ids, .len = (guint)count});
    return read_records(
        backend,
        "SELECT " LIGHT_COLUMNS " FROM unnest($1) WITH ORDINALITY wanted (id, n), "
        "LATERAL (SELECT * FROM taskd.every_task WHERE id = wanted.id OFFSET 0) t ORDER BY wanted.n",
        &arguments, error);
}

bool postgres_get_batch(struct backend *backend, uint64_t id, struct batch_record *batch, GError **error)
{
    enum { OWNER, TOTAL, UNFINISHED, FIRST_FINAL };
    AUTO_PACK arguments = {0};
    pack_bigint(&arguments, (int64_t)id);
    g_autoptr(PGresult) result =
        postgres_read(postgres_of(backend),
                      "SELECT owner, total,"
                      "(SELECT ARRAY[count(*) FILTER (WHERE state = 0), count(*) FILTER (WHERE state = 1),"
                      "              count(*) FILTER (WHERE state = 2), count(*) FILTER (WHERE state = 3)]"
                      " FROM taskd.every_task t WHERE NOT final AND NOT b.done AND t.batch = b.id"
                      "   AND t.id BETWEEN b.id AND b.id + 256::bigint * total),"
                      "succeeded, failed, timed_out, cancelled, discarded FROM taskd.batch b WHERE id = $1",
                      &arguments, error);
    if (!result)
        return false;
    if (PQntuples(result) == 0)
        return not_found("batch", id, error);
    struct row row = {result, 0};
    *batch = (struct batch_record){.id = id,
                                   .owner = g_intern_string(cell_data(row, OWNER)),
                                   .total = (uint32_t)cell_number(row, TOTAL)};
    g_autoptr(GArray) unfinished = cell_numbers(row, UNFINISHED);
    for (int state = 0; state < STATE_SUCCEEDED; state++)
        batch->states[state] = (uint32_t)g_array_index(unfinished, uint64_t, state);
    for (int state = STATE_SUCCEEDED; state < STATE_COUNT; state++)
        batch->states[state] = (uint32_t)cell_number(row, FIRST_FINAL + state - STATE_SUCCEEDED);
    return true;
}

bool postgres_get_idempotency(struct backend *backend, struct idempotency *idempotency, GError **error)
{
    AUTO_PACK arguments = {0};
    pack_digest(&arguments, idempotency->key);
    /* It writes, as fetch_receipt does, so that a repeat is not acknowledged before the standby has the task.
     */
    g_autoptr(PGresult) result = postgres_read(postgres_of(backend),
                                               "UPDATE taskd.idempotency SET id = id WHERE digest = $1 AND "
                                               "expires_at > taskd.now() RETURNING id, fingerprint",
                                               &arguments, error);
    if (!result)
        return false;
    struct row row = {result, 0};
    if (PQntuples(result) == 0 || cell_size(row, 1) != FINGERPRINT_SIZE)
        return error_set(error, ERROR_NOT_FOUND, "the idempotency key is not known");
    idempotency->id = (uint64_t)cell_number(row, 0);
    memcpy(idempotency->fingerprint, cell_data(row, 1), FINGERPRINT_SIZE);
    return true;
}

GHashTable *postgres_get_metadata(struct backend *backend, GError **error)
{
    g_autoptr(PGresult) result =
        postgres_read(postgres_of(backend), "SELECT name, text FROM taskd.note", NULL, error);
    if (!result)
        return NULL;
    GHashTable *notes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    for (struct row row = {result, 0}; row.number < PQntuples(result); row.number++)
        g_hash_table_insert(notes, g_strdup(cell_data(row, 0)), g_strdup(cell_data(row, 1)));
    return notes;
}

static GBytes *copy_cell(struct row row, int column)
{
    return cell_is_null(row, column) ? NULL : g_bytes_new(cell_data(row, column), cell_size(row, column));
}

GBytes *postgres_get_signal(struct backend *backend, uint64_t id, const char *name, GError **error)
{
    AUTO_PACK arguments = {0};
    pack_bigint(&arguments, (int64_t)id);
    pack_string_as_data(&arguments, name);
    g_autoptr(PGresult) result =
        postgres_read(postgres_of(backend), "SELECT value FROM taskd.inbox WHERE task = $1 AND name = $2",
                      &arguments, error);
    return result && PQntuples(result) ? copy_cell((struct row){result, 0}, 0) : NULL;
}

GPtrArray *postgres_get_schedules(struct backend *backend, uint64_t *revision, bool *whole, GError **error)
{
    AUTO_PACK arguments = {0};
    pack_bigint(&arguments, (int64_t)*revision);
    g_autoptr(PGresult) result =
        postgres_read(postgres_of(backend),
                      "SELECT name, version, CASE WHEN definition_revision > $1 THEN definition END, state, "
                      "revision FROM taskd.schedule WHERE revision > $1 ORDER BY revision",
                      &arguments, error);
    if (!result)
        return NULL;
    int count = PQntuples(result);
    uint64_t newest = count ? (uint64_t)cell_number((struct row){result, count - 1}, 4) : *revision;
    *whole = *revision == 0;
    if (!*whole && newest - *revision > DELETIONS_KEPT) {
        *revision = 0;
        return postgres_get_schedules(backend, revision, whole, error);
    }
    *revision = newest;
    GPtrArray *schedules = stored_schedules_new();
    for (struct row row = {result, 0}; row.number < count; row.number++) {
        struct stored_schedule schedule = {g_strdup(cell_data(row, 0)), (uint64_t)cell_number(row, 1),
                                           .definition = copy_cell(row, 2), .state = copy_cell(row, 3)};
        g_ptr_array_add(schedules, g_memdup2(&schedule, sizeof schedule));
    }
    return schedules;
}

GArray *shared_ended(struct store *store, const GArray *ids, GError **error)
{
    AUTO_PACK arguments = {0};
    pack_ids(&arguments, ids);
    g_autoptr(PGresult) result =
        postgres_read(postgres_of_store(store),
                      "SELECT id FROM unnest($1) w (id) "
                      "WHERE NOT EXISTS (SELECT FROM taskd.task WHERE id = w.id OFFSET 0) "
                      "AND NOT EXISTS (SELECT FROM taskd.batch WHERE id = w.id AND NOT done OFFSET 0)",
                      &arguments, error);
    return result ? column_numbers(result) : NULL;
}

GHashTable *shared_types(struct store *store, GError **error)
{
    g_autoptr(PGresult) result =
        postgres_read(postgres_of_store(store), "SELECT name, executor FROM taskd.type", NULL, error);
    if (!result)
        return NULL;
    GHashTable *types = g_hash_table_new(g_str_hash, g_str_equal);
    for (struct row row = {result, 0}; row.number < PQntuples(result); row.number++)
        g_hash_table_insert(types, (char *)g_intern_string(cell_data(row, 0)),
                            (char *)g_intern_string(cell_data(row, 1)));
    return types;
}
