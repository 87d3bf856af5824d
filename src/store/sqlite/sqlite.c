/*
 * The private store: one SQLite file in WAL mode. One connection does every write and every checkpoint, since
 * SQLite before 3.51.3 can corrupt a file when those race. A list of writes is one transaction and one flush,
 * and under load it includes the pruning.
 */
#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "store/sqlite/changes.h"
#include "store/sqlite/db.h"
#include "store/sqlite/readers.h"
#include "store/sqlite/retention.h"
#include "store/sqlite/schema.h"

/* The write-ahead log. */

/* Lengths are in frames, of one page each. */
struct wal {
    struct db *db;
    int frames; /* after the last commit */
    int limit;
    int checkpoint_at;
    int long_wait_at;   /* from here a checkpoint waits longer for readers */
    bool holds_erased;  /* it may have pages of a task that has been erased, so it must be emptied soon */
    int64_t emptied_us; /* when that was last tried */
};

/* From https://sqlite.org/walformat.html, which every version of SQLite must follow to share a file. */
#define LOG_HEADER_BYTES 32
#define FRAME_BYTES (24 + PAGE_BYTES)
#define INDEX_REGION_BYTES 32768
#define INDEX_LAST_FRAME_OFFSET 16

#define READER_WAIT_US 100
#define FEW_WAITS 20
#define MANY_WAITS 300
#define CUT_TRIES 3
#define EMPTY_EVERY_US 1000000

static sqlite3_file *file_of(struct db *db, int pointer)
{
    sqlite3_file *file = NULL;
    sqlite3_file_control(db->handle, "main", pointer, (void *)&file);
    return file && file->pMethods ? file : NULL;
}

static void expect_short_log(struct wal *wal)
{
    wal->checkpoint_at = wal->limit;
    wal->long_wait_at = 2 * wal->limit;
}

static int count_frames(void *context, sqlite3 *handle UNUSED, const char *name UNUSED, int frames)
{
    struct wal *wal = context;
    if (frames < wal->frames)
        expect_short_log(wal);
    wal->frames = frames;
    return SQLITE_OK;
}

/* Also flushes the log, since a killed daemon may have left a commit in it that is not yet on disk. */
static void wal_start(struct wal *wal, struct db *db)
{
    *wal = (struct wal){.db = db};
    sqlite3_wal_hook(db->handle, count_frames, wal);
    sqlite3_file *log = file_of(db, SQLITE_FCNTL_JOURNAL_POINTER);
    sqlite3_int64 size = 0;
    if (log)
        db_record(db, log->pMethods->xSync(log, SQLITE_SYNC_NORMAL) ?: log->pMethods->xFileSize(log, &size));
    wal->holds_erased = size > 0;
}

static void wal_set_limit(struct wal *wal, int64_t bytes)
{
    wal->limit = (int)(bytes / FRAME_BYTES);
    expect_short_log(wal);
    /* A flush is much cheaper in a file that need not grow, so only an unusually long log is cut back. */
    g_autofree char *sql = g_strdup_printf("PRAGMA journal_size_limit = %" G_GINT64_FORMAT, bytes / 2 * 3);
    db_script(wal->db, sql);
}

/*
 * Our own readers take microseconds, unless a busy machine has preempted one. A backup may take minutes, and
 * commits must not wait for it. So the wait is short, and longer only once each time that the log has
 * doubled.
 */
static int wait_for_readers(void *context, int waits)
{
    const struct wal *wal = context;
    if (waits >= (wal->frames >= wal->long_wait_at ? MANY_WAITS : FEW_WAITS))
        return false;
    g_usleep(READER_WAIT_US);
    return true;
}

static void checkpoint(struct wal *wal, int mode)
{
    struct db *db = wal->db;
    if (db->failure)
        return;
    sqlite3_busy_handler(db->handle, wait_for_readers, wal);
    int code = sqlite3_wal_checkpoint_v2(db->handle, "main", mode, NULL, NULL);
    sqlite3_busy_timeout(db->handle, LOCK_TIMEOUT_MS);
    if ((code & 0xff) == SQLITE_BUSY) {
        wal->checkpoint_at = wal->frames + wal->limit / 8 + 1;
        if (wal->frames >= wal->long_wait_at)
            wal->long_wait_at = 2 * wal->frames;
        return;
    }
    db_record(db, code);
    wal->holds_erased &= mode != SQLITE_CHECKPOINT_TRUNCATE || code != SQLITE_OK;
    wal->frames = 0;
    expect_short_log(wal);
}

/* A checkpoint at once, giving the log's space back. */
static void wal_empty(struct wal *wal)
{
    wal->emptied_us = clock_steady_us();
    checkpoint(wal, SQLITE_CHECKPOINT_TRUNCATE);
    /* Cached pages have not been cleaned (see db.c), and would bring remains of rows back into the log. */
    sqlite3_db_release_memory(wal->db->handle);
}

/* Moves the log into the database once it has reached its limit, or if it holds an erased task. */
static void wal_checkpoint_if_due(struct wal *wal, bool busy)
{
    if (wal->holds_erased && (!busy || clock_steady_us() >= wal->emptied_us + EMPTY_EVERY_US))
        wal_empty(wal);
    else if (wal->frames >= wal->checkpoint_at)
        checkpoint(wal,
                   wal->frames > 2 * wal->limit ? SQLITE_CHECKPOINT_TRUNCATE : SQLITE_CHECKPOINT_RESTART);
}

static bool cut_while_locked(struct db *db)
{
    sqlite3_file *database = file_of(db, SQLITE_FCNTL_FILE_POINTER);
    sqlite3_file *log = file_of(db, SQLITE_FCNTL_JOURNAL_POINTER);
    volatile void *index = NULL;
    if (!database || !log || database->pMethods->xShmMap(database, 0, INDEX_REGION_BYTES, false, &index) ||
        !index)
        return false;
    int64_t frames = ((volatile uint32_t *)index)[INDEX_LAST_FRAME_OFFSET / sizeof(uint32_t)];
    int64_t committed_bytes = frames ? LOG_HEADER_BYTES + frames * FRAME_BYTES : 0;
    return log->pMethods->xTruncate(log, committed_bytes) == SQLITE_OK &&
           log->pMethods->xSync(log, SQLITE_SYNC_NORMAL) == SQLITE_OK;
}

/*
 * After a COMMIT that failed. True if it is now certain that no crash can bring the transaction back.
 * When the flush fails, SQLite rolls back in memory only: the frames stay in the log, complete with their
 * commit mark, and recovery after a crash would take them. The log's index still says where the last true
 * commit ended. Cutting there needs no free space and no write.
 */
static bool wal_cut_uncommitted(struct wal *wal)
{
    bool cut = false;
    if (sqlite3_exec(wal->db->handle, "BEGIN IMMEDIATE", NULL, NULL, NULL) == SQLITE_OK)
        for (int try = 0; try < CUT_TRIES && !cut; try++)
            cut = cut_while_locked(wal->db);
    db_roll_back(wal->db);
    return cut;
}

/* The store. */

#define RESERVE_BYTES_MAX (8 << 20)
#define DISK_SHARE 16
/* Pruning on its own costs a flush, so it waits until the store has been idle this long. */
#define IDLE_MS 200
/* Of taskd.store.max-size, the part that the log may take before it is moved into the database. */
#define LOG_SHARE 16
#define SCRATCH_KEPT_BYTES 65536

/*
 * Space set aside on the state folder's disk. Even deleting needs room in SQLite, so when the disk fills,
 * this is given up to store the outcomes of running tasks and to go on pruning.
 */
struct reserve_file {
    char *folder;
    char *path;
    int64_t bytes; /* less on a small disk */
};

/* Whether the disk, together with `reusable_bytes`, has clearly more room than dropping the reserve gave. */
static bool reserve_file_has_room(const struct reserve_file *reserve, int64_t reusable_bytes)
{
    struct statvfs disk;
    if (statvfs(reserve->folder, &disk) != 0 || disk.f_blocks == 0)
        return true;
    /* Emptying the log frees about as much as the reserve did, and the reserve must fit again. */
    return (int64_t)(disk.f_bavail * disk.f_frsize) + reusable_bytes >= 3 * reserve->bytes;
}

/* Drops a reserve left from before if the disk is full, so that the store can be opened. */
static void reserve_file_init(struct reserve_file *reserve, const char *state_dir)
{
    *reserve = (struct reserve_file){
        .folder = g_strdup(state_dir),
        .path = g_build_filename(state_dir, "ballast", NULL),
        .bytes = RESERVE_BYTES_MAX,
    };
    struct statvfs disk;
    if (statvfs(state_dir, &disk) == 0 && disk.f_blocks > 0)
        reserve->bytes = (int64_t)MIN(disk.f_blocks * disk.f_frsize / DISK_SHARE, RESERVE_BYTES_MAX);
    if (!reserve_file_has_room(reserve, 2 * reserve->bytes))
        unlink(reserve->path);
}

/* Does nothing unless the disk has room to spare. */
static void reserve_file_take(const struct reserve_file *reserve)
{
    int fd =
        reserve_file_has_room(reserve, 0) ? open(reserve->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600) : -1;
    if (fd < 0)
        return;
    if (posix_fallocate(fd, 0, reserve->bytes) != 0)
        unlink(reserve->path);
    close(fd);
}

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
        unlink(store->reserve.path);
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
    bool inserts = false, conflicts = false;
    for (const struct change *change = write->changes; change < write->changes + write->count; change++) {
        batch = change->kind == CHANGE_INSERT_BATCH ? change : batch;
        inserts |= batch || change->kind == CHANGE_INSERT || change->kind == CHANGE_SIGNAL ||
                   (change->kind == CHANGE_SCHEDULE && change->schedule->definition);
        conflicts |= change_conflicts(&store->index, change);
    }
    if (conflicts || !has_all(store->db, write->needs)) {
        if (batch && write->progress)
            change_delete_drafts(store->db, batch->record->batch);
        return WRITE_CONFLICT;
    }
    int64_t bytes = write->progress ? 0 : write_size(write);
    enum write_result room = inserts && bytes && (batch || !write->must_persist)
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
    write->wakes = write->count && change_wakes_task(store->db, write->changes);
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

static bool sqlite_maintain(struct backend *backend, bool busy, int64_t *again_ms, GError **error)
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
        *again_ms = due_at == INT64_MAX ? MAINTAIN_NEVER : MAX(due_at - clock_wall_ms(), 0);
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
    retention_configure(&store->retention, settings);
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
    g_free(store->reserve.folder);
    g_free(store->reserve.path);
    g_byte_array_unref(store->rows.scratch);
    retention_clear(&store->retention);
    g_free(store);
}

static const struct backend_methods methods = {
    .kind = "sqlite",
    .retries_despite_probe = true,
    .close = sqlite_close,
    .configure = sqlite_configure,
    .commit = sqlite_commit,
    .probe = sqlite_probe,
    .maintain = sqlite_maintain,
    .usage = sqlite_usage,
    .get = sqlite_get,
    .get_batch = sqlite_get_batch,
    .get_signal = sqlite_get_signal,
    .get_idempotency = sqlite_get_idempotency,
    .get_metadata = sqlite_get_metadata,
    .get_schedules = sqlite_get_schedules,
    .scan = sqlite_scan,
    .count = sqlite_count,
    .read_previews = sqlite_read_previews,
    .get_many = sqlite_get_many,
    .get_results = sqlite_get_results,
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
    task_index_backfill(&store->index);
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
