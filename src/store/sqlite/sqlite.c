/*
 * The private store: one SQLite file in WAL mode. One connection does every write and every checkpoint, since
 * SQLite before 3.51.3 can corrupt a file when those race. A list of writes is one transaction and one flush,
 * and under load it includes the pruning.
 */
#include "base/clock.h"
#include "store/sqlite/changes.h"
#include "store/sqlite/readers.h"
#include "store/sqlite/reserve_file.h"
#include "store/sqlite/retention.h"
#include "store/sqlite/schema.h"
#include "store/sqlite/wal.h"

/* Pruning on its own costs a flush, so it waits until the store has been idle this long. */
#define IDLE_MS 200
/* Of taskd.store.max-size, the part that the log may take before it is moved into the database. */
#define LOG_SHARE 16
#define SCRATCH_KEPT_BYTES 65536

struct sqlite_store {
    struct readers readers;
    struct db *db;
    struct task_index index;
    struct retention retention;
    struct wal wal;
    struct reserve_file reserve;
    struct row_writer rows;
    bool stale;                /* just opened, or a transaction was rolled back */
    bool failed_commit_in_log; /* a failed commit may still be in the log */
    bool disk_full;            /* and the reserve has been dropped */
};

static struct sqlite_store *store_of(struct backend *backend)
{
    return CONTAINER_OF(backend, struct sqlite_store, readers.backend);
}

static void begin(struct sqlite_store *store)
{
    db_run(store->db, "BEGIN IMMEDIATE");
    if (store->stale) {
        task_index_load(&store->index, store->db);
        change_delete_drafts(store->db, 0);
        retention_measure(&store->retention);
        store->stale = store->db->failure != SQLITE_OK;
    }
}

static bool check(struct sqlite_store *store, GError **error)
{
    int failure = store->db->failure;
    if (failure == SQLITE_FULL || failure == SQLITE_IOERR_SHMSIZE) {
        store->disk_full = true;
        reserve_file_drop(&store->reserve);
    }
    return db_check(store->db, error);
}

/* Commits, or rolls back if anything has failed. */
static enum write_result end(struct sqlite_store *store, GError **error)
{
    struct db *db = store->db;
    task_index_flush(&store->index);
    bool reached_commit = !db->failure;
    db_run(db, "COMMIT");
    if (!db->failure)
        return WRITE_DONE;
    db_roll_back(db);
    store->stale = true;
    check(store, error);
    if (!reached_commit)
        return WRITE_FAILED;
    store->failed_commit_in_log = !wal_cut_uncommitted(&store->wal);
    return store->failed_commit_in_log ? WRITE_UNSETTLED : WRITE_FAILED;
}

static bool has_all(struct db *db, const GArray *ids)
{
    const char *query = "SELECT 1 FROM tasks WHERE id = ?1 UNION ALL SELECT 1 FROM batches WHERE id = ?1";
    for (unsigned i = 0; ids && i < ids->len; i++)
        if (!db_number(db, query, NUMBER(g_array_index(ids, uint64_t, i))))
            return false;
    return true;
}

static enum write_result apply(struct sqlite_store *store, struct store_write *write)
{
    const struct change *batch = NULL;
    bool inserts = false;
    for (const struct change *change = write->changes; change < write->changes + write->count; change++) {
        batch = change->kind == CHANGE_INSERT_BATCH ? change : batch;
        inserts |= batch || change->kind == CHANGE_INSERT;
    }
    if ((write->count > 0 && change_conflicts(&store->index, &write->changes[0])) ||
        !has_all(store->db, write->needs)) {
        if (batch && write->progress)
            change_delete_drafts(store->db, batch->record->batch);
        return WRITE_CONFLICT;
    }
    int64_t bytes = write->progress ? 0 : write_size(write);
    enum write_result room = inserts && bytes && !write->insists
                                 ? retention_make_room(&store->retention, write, bytes)
                                 : WRITE_DONE;
    if (room != WRITE_DONE)
        return room;

    store->rows.last_blob.data = NULL;
    bool whole = !batch || change_insert_members(&store->rows, batch, write);
    for (unsigned i = 0; whole && i < write->count; i++) {
        change_apply(&store->index, &store->rows, &write->changes[i]);
        store->wal.holds_erased |= write->changes[i].kind == CHANGE_ERASE;
    }
    retention_add(&store->retention, bytes ?: COMMIT_BYTES);
    if (store->rows.scratch->len > SCRATCH_KEPT_BYTES) {
        g_byte_array_unref(store->rows.scratch);
        store->rows.scratch = g_byte_array_new();
    }
    return whole ? WRITE_DONE : WRITE_PARTIAL;
}

static bool sqlite_commit(struct backend *backend, struct store_write *writes, GError **error)
{
    struct sqlite_store *store = store_of(backend);
    begin(store);
    int64_t changes = 0;
    for (struct store_write *write = writes; write && !store->db->failure; write = write->next) {
        write->result = apply(store, write);
        changes += write->count;
    }
    if (!store->db->failure && retention_is_urgent(&store->retention))
        retention_step(&store->retention, changes);

    enum write_result result = end(store, error);
    if (result == WRITE_DONE)
        return true;
    for (struct store_write *write = writes; write; write = write->next)
        write->result = result;
    return false;
}

static bool prune(struct sqlite_store *store, GError **error)
{
    begin(store);
    retention_step(&store->retention, 0);
    return end(store, error) == WRITE_DONE;
}

static bool sqlite_tidy(struct backend *backend, bool busy, int64_t *again_ms, GError **error)
{
    struct sqlite_store *store = store_of(backend);
    struct retention *retention = &store->retention;
    if (!busy) {
        if (retention_due_at(retention) <= clock_wall_ms() && !prune(store, error))
            return false;
        retention_measure(retention);
    }
    wal_checkpoint_if_due(&store->wal, busy);

    int64_t due_at = retention_due_at(retention);
    if (busy || (store->wal.holds_erased && due_at > clock_wall_ms()))
        *again_ms = IDLE_MS;
    else
        *again_ms = due_at == INT64_MAX ? TIDY_NEVER : MAX(due_at - clock_wall_ms(), 0);
    return check(store, error);
}

static bool sqlite_probe(struct backend *backend, GError **error)
{
    struct sqlite_store *store = store_of(backend);
    if (store->failed_commit_in_log)
        store->failed_commit_in_log = !wal_cut_uncommitted(&store->wal);
    /* Emptying the log may be what makes room; if it fails, it is tried again below. */
    wal_empty(&store->wal);
    check(store, NULL);

    begin(store);
    db_run(store->db, "UPDATE totals SET probes = probes + 1");
    /* Overwriting what is pruned takes as much room in the log, which a full disk lacks. */
    db_overwrite_deleted(store->db, false);
    retention_step(&store->retention, 0);
    db_overwrite_deleted(store->db, true);
    if (end(store, error) != WRITE_DONE)
        return false;
    wal_empty(&store->wal);
    const struct retention *retention = &store->retention;
    if (store->disk_full &&
        !reserve_file_has_room(&store->reserve, retention->file_bytes - retention->used_bytes))
        db_record(store->db, SQLITE_FULL);
    if (!check(store, error))
        return false;
    store->disk_full = false;
    reserve_file_take(&store->reserve);
    return true;
}

static void sqlite_configure(struct backend *backend, const struct store_settings *settings)
{
    struct sqlite_store *store = store_of(backend);
    int64_t log_bytes = MIN(settings->max_size_bytes / LOG_SHARE, store->reserve.bytes);
    wal_set_limit(&store->wal, log_bytes);
    store->retention.settings = *settings;
    store->retention.room_bytes = settings->max_size_bytes - 2 * log_bytes;
}

static void sqlite_usage(struct backend *backend, struct backend_usage *usage)
{
    const struct sqlite_store *store = store_of(backend);
    *usage = (struct backend_usage){.size_bytes = store->retention.used_bytes + store->retention.added_bytes};
    for (int category = 0; category < CATEGORY_COUNT; category++)
        usage->finished += (uint64_t)store->index.stored_totals.finished[category];
}

/* The writer closes last, since that moves the log into the database. */
static void sqlite_close(struct backend *backend)
{
    struct sqlite_store *store = store_of(backend);
    readers_clear(&store->readers);
    db_close(store->db);
    reserve_file_clear(&store->reserve);
    g_byte_array_unref(store->rows.scratch);
    g_free(store);
}

static const struct backend_methods methods = {
    .kind = "sqlite",
    .close = sqlite_close,
    .configure = sqlite_configure,
    .commit = sqlite_commit,
    .probe = sqlite_probe,
    .tidy = sqlite_tidy,
    .usage = sqlite_usage,
    .get = sqlite_get,
    .get_batch = sqlite_get_batch,
    .get_idempotency = sqlite_get_idempotency,
    .get_notes = sqlite_get_notes,
    .list = sqlite_list,
    .get_many = sqlite_get_many,
    .get_ahead = sqlite_get_ahead,
    .recover = sqlite_recover,
};

static bool start(struct sqlite_store *store, const char *state_dir, GError **error)
{
    reserve_file_init(&store->reserve, state_dir);
    store->db = schema_open(state_dir, schema_steps, error);
    if (!store->db)
        return false;
    store->rows.db = store->db;
    store->retention.index = &store->index;
    task_index_load(&store->index, store->db);
    retention_measure(&store->retention);
    wal_start(&store->wal, store->db);
    reserve_file_take(&store->reserve);
    return db_check(store->db, error) && readers_init(&store->readers, store->db->path, error);
}

struct backend *sqlite_backend_open(const struct settings *settings, GError **error)
{
    struct sqlite_store *store = g_new0(struct sqlite_store, 1);
    store->readers.backend.methods = &methods;
    store->rows.scratch = g_byte_array_new();
    store->stale = true;
    if (start(store, settings->state_dir, error))
        return &store->readers.backend;
    sqlite_close(&store->readers.backend);
    return NULL;
}
