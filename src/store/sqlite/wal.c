#include "store/sqlite/wal.h"

#include "base/clock.h"
#include "store/sqlite/schema.h"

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

void wal_start(struct wal *wal, struct db *db)
{
    *wal = (struct wal){.db = db};
    sqlite3_wal_hook(db->handle, count_frames, wal);
    sqlite3_file *log = file_of(db, SQLITE_FCNTL_JOURNAL_POINTER);
    sqlite3_int64 size = 0;
    if (log)
        db_record(db, log->pMethods->xSync(log, SQLITE_SYNC_NORMAL) ?: log->pMethods->xFileSize(log, &size));
    wal->holds_erased = size > 0;
}

void wal_set_limit(struct wal *wal, int64_t bytes)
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

void wal_checkpoint_if_due(struct wal *wal, bool busy)
{
    if (wal->holds_erased && (!busy || clock_steady_us() >= wal->emptied_us + EMPTY_EVERY_US))
        wal_empty(wal);
    else if (wal->frames >= wal->checkpoint_at)
        checkpoint(wal,
                   wal->frames > 2 * wal->limit ? SQLITE_CHECKPOINT_TRUNCATE : SQLITE_CHECKPOINT_RESTART);
}

void wal_empty(struct wal *wal)
{
    wal->emptied_us = clock_steady_us();
    checkpoint(wal, SQLITE_CHECKPOINT_TRUNCATE);
    /* Cached pages have not been cleaned (see vfs.c), and would bring remains of rows back into the log. */
    sqlite3_db_release_memory(wal->db->handle);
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
 * When the flush fails, SQLite rolls back in memory only: the frames stay in the log, complete with their
 * commit mark, and recovery after a crash would take them. The log's index still says where the last true
 * commit ended. Cutting there needs no free space and no write.
 */
bool wal_cut_uncommitted(struct wal *wal)
{
    bool cut = false;
    if (sqlite3_exec(wal->db->handle, "BEGIN IMMEDIATE", NULL, NULL, NULL) == SQLITE_OK)
        for (int try = 0; try < CUT_TRIES && !cut; try++)
            cut = cut_while_locked(wal->db);
    db_roll_back(wal->db);
    return cut;
}
