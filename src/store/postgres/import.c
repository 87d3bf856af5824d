/* `taskd store copy`: a whole private store, in one transaction. */
#include "base/error.h"
#include "store/postgres/postgres.h"
#include "store/postgres/steps.h"

#define CHUNK_BYTES (4 << 20)
#define TIMEOUT_MS 3600000

struct import {
    struct database database;
    struct link link;
    struct pack records;
    GArray *unfinished; /* their ids */
    GArray *sequences;
    uint64_t count;
};

static bool flush_records(struct import *import, GError **error)
{
    if (import->records.size == 0)
        return true;
    pack_end(&import->records);
    bool well = link_do(&import->link, "SELECT taskd.insert_records($1)", &import->records, error);
    pack_clear(&import->records);
    return well;
}

static bool copy_task(const struct record *record, void *context, GError **error)
{
    struct import *import = context;
    if (import->records.size == 0)
        pack_begin_array(&import->records, import->database.row_types[ROW_RECORD]);
    pack_record(&import->records, &import->database, record, (struct record_extras){0});
    if (!state_is_final(record->state)) {
        g_array_append_vals(import->unfinished, &record->id, 1);
        g_array_append_vals(import->sequences, &record->sequence, 1);
    }
    import->count++;
    if (record->steps || record->signals)
        return flush_records(import, error) && import_steps(&import->link, record, error);
    return import->records.size < CHUNK_BYTES || flush_records(import, error);
}

static bool copy_batch(const struct batch_record *batch, void *context, GError **error)
{
    struct import *import = context;
    AUTO_PACK arguments = {0};
    pack_bigint(&arguments, (int64_t)batch->id);
    pack_text(&arguments, batch->owner);
    pack_int(&arguments, (int32_t)batch->total);
    for (int state = STATE_SUCCEEDED; state < STATE_COUNT; state++)
        pack_int(&arguments, (int32_t)batch->states[state]);
    return link_do(&import->link,
                   "INSERT INTO taskd.batch VALUES ($1, $2, $3, $4, $5, $6, $7, $8, DEFAULT, taskd.now())",
                   &arguments, error);
}

static bool copy_idempotency(const struct idempotency *idempotency, int64_t expires_at, void *context,
                             GError **error)
{
    struct import *import = context;
    AUTO_PACK arguments = {0};
    pack_string_as_data(&arguments, idempotency->key);
    pack_bigint(&arguments, (int64_t)idempotency->id);
    pack_data(&arguments, idempotency->fingerprint, FINGERPRINT_SIZE);
    pack_bigint(&arguments, expires_at);
    return link_do(&import->link,
                   "INSERT INTO taskd.idempotency VALUES (sha256($1), $2, $3, $4) ON CONFLICT DO NOTHING",
                   &arguments, error);
}

static bool copy_note(const char *name, const char *text, void *context, GError **error)
{
    struct import *import = context;
    AUTO_PACK arguments = {0};
    pack_text(&arguments, name);
    pack_text(&arguments, text);
    return link_do(&import->link, "INSERT INTO taskd.note VALUES ($1, $2) ON CONFLICT DO NOTHING", &arguments,
                   error);
}

static bool copy_schedule(const struct stored_schedule *schedule, void *context, GError **error)
{
    struct import *import = context;
    AUTO_PACK arguments = {0};
    pack_text(&arguments, schedule->name);
    pack_bigint(&arguments, (int64_t)schedule->version);
    pack_bytes(&arguments, schedule->state);
    pack_bytes(&arguments, schedule->definition);
    return link_do(&import->link, "SELECT taskd.put_schedule($1, 0, $2, $3, $4)", &arguments, error);
}

static bool begin(struct import *import, GError **error)
{
    if (!schema_prepare(&import->link, error))
        return false;
    /* Only a private store makes ids for node 0. */
    g_autoptr(PGresult) earlier =
        link_script(&import->link,
                    "BEGIN; SELECT taskd.lock_exclusive(); SELECT FROM (SELECT id FROM taskd.every_task "
                    "UNION ALL SELECT id FROM taskd.batch) t WHERE id & 255 = 0 LIMIT 1",
                    error);
    if (!earlier)
        return false;
    return PQntuples(earlier) == 0 ||
           error_set(
               error, ERROR_CONFLICT,
               "a store has been copied into this database already; a second copy could run tasks twice, so "
               "use an empty database");
}

static bool finish(struct import *import, GError **error)
{
    AUTO_PACK arguments = {0};
    pack_ids(&arguments, import->unfinished);
    pack_ids(&arguments, import->sequences);
    return flush_records(import, error) &&
           link_do(&import->link, "SELECT taskd.order_copied($1, $2)", &arguments, error) &&
           link_do(&import->link, "COMMIT", NULL, error);
}

bool postgres_import(const char *url, const char *state_dir, uint64_t *task_count, GError **error)
{
    struct import import = {.database.url = (char *)url,
                            .unfinished = g_array_new(FALSE, FALSE, sizeof(uint64_t)),
                            .sequences = g_array_new(FALSE, FALSE, sizeof(uint64_t))};
    import.link = (struct link){
        .database = &import.database, .purpose = "copy", .timeout_ms = TIMEOUT_MS, .interrupt = -1};
    struct store_visitor visitor = {copy_batch, copy_task,     copy_idempotency,
                                    copy_note,  copy_schedule, &import};
    bool well = link_check_url(url, error) && begin(&import, error) &&
                sqlite_export(state_dir, &visitor, error) && finish(&import, error);
    *task_count = import.count;
    link_close(&import.link);
    pack_clear(&import.records);
    g_array_unref(import.unfinished);
    g_array_unref(import.sequences);
    return well;
}
