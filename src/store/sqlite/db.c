#include "store/sqlite/db.h"

#include <errno.h>
#include <pthread.h>
#include <sqlite3.h>
#include <string.h>

#include "base/base.h"
#include "base/error.h"

/*
 * The writer's file layer, which gathers the writes to the log and cleans the pages of the database.
 *
 * SQLite writes each page of a commit to its log with two system calls. They follow one another in the file,
 * and nobody else looks for them before the flush, so they can go out as one. A failure then shows at the
 * flush, and fails the same commit. The layer therefore needs `synchronous = FULL`.
 */

#define WRITER_VFS "taskd-writer"
/* SQLite's own layer takes less than 128 KiB at a time. */
#define BUFFER_BYTES (127 << 10)

struct layer {
    sqlite3_io_methods methods; /* the plain ones, but for those that must see what is gathered */
    const sqlite3_io_methods *plain;
    sqlite3_int64 offset;
    int size;
    char bytes[BUFFER_BYTES];
};

#define TABLE_LEAF 13

static sqlite3_vfs *plain_vfs;

static struct layer *layer_of(sqlite3_file *file)
{
    return CONTAINER_OF(file->pMethods, struct layer, methods);
}

static int write_buffer(sqlite3_file *file)
{
    struct layer *layer = layer_of(file);
    int size = layer->size;
    layer->size = 0;
    return size ? layer->plain->xWrite(file, layer->bytes, size, layer->offset) : SQLITE_OK;
}

static int log_write(sqlite3_file *file, const void *data, int size, sqlite3_int64 offset)
{
    struct layer *layer = layer_of(file);
    INVARIANT(size <= BUFFER_BYTES);
    if (offset != layer->offset + layer->size || size > BUFFER_BYTES - layer->size) {
        int code = write_buffer(file);
        if (code != SQLITE_OK)
            return code;
    }
    layer->offset = offset - layer->size;
    memcpy(layer->bytes + layer->size, data, size);
    layer->size += size;
    return SQLITE_OK;
}

static int read_file(sqlite3_file *file, void *data, int size, sqlite3_int64 offset)
{
    return write_buffer(file) ?: layer_of(file)->plain->xRead(file, data, size, offset);
}

static int truncate_file(sqlite3_file *file, sqlite3_int64 size)
{
    return write_buffer(file) ?: layer_of(file)->plain->xTruncate(file, size);
}

static int flush_file(sqlite3_file *file, int flags)
{
    return write_buffer(file) ?: layer_of(file)->plain->xSync(file, flags);
}

static int measure_file(sqlite3_file *file, sqlite3_int64 *size)
{
    return write_buffer(file) ?: layer_of(file)->plain->xFileSize(file, size);
}

/*
 * When SQLite rearranges a page, it leaves copies of rows in the gap between the row pointers and the rows,
 * even under secure_delete. They would outlast the erasing of those rows. See
 * https://sqlite.org/fileformat.html.
 */
static int database_write(sqlite3_file *file, const void *data, int size, sqlite3_int64 offset)
{
    struct layer *layer = layer_of(file);
    const uint8_t *page = data;
    int start = size < 8 ? 0 : 8 + 2 * (page[3] << 8 | page[4]), end = size < 8 ? 0 : page[5] << 8 | page[6];
    bool has_remains = page[0] == TABLE_LEAF && start < end && end <= size &&
                       (page[start] || memcmp(page + start, page + start + 1, end - start - 1) != 0);
    /* Other pages start with a page number, whose first byte is TABLE_LEAF only in a file over 800 GB. */
    sqlite3_int64 file_size;
    if (has_remains && layer->plain->xFileSize(file, &file_size) == SQLITE_OK &&
        file_size / size < (TABLE_LEAF - 1) << 24) {
        data = memcpy(layer->bytes, page, size);
        memset(layer->bytes + start, 0, end - start);
    }
    return layer->plain->xWrite(file, data, size, offset);
}

/* What has not been flushed by now belongs to a transaction that was rolled back. */
static int close_file(sqlite3_file *file)
{
    g_autofree struct layer *layer = layer_of(file);
    file->pMethods = layer->plain;
    return file->pMethods->xClose(file);
}

static int open_file(UNUSED sqlite3_vfs *vfs, const char *path, sqlite3_file *file, int flags, int *granted)
{
    int code = plain_vfs->xOpen(plain_vfs, path, file, flags, granted);
    if (code != SQLITE_OK || !(flags & (SQLITE_OPEN_WAL | SQLITE_OPEN_MAIN_DB)))
        return code;
    /* Without power-safe overwrite SQLite pads the log after the flush, and readers need that padding. */
    sqlite3_file *database = flags & SQLITE_OPEN_WAL ? sqlite3_database_file_object(path) : NULL;
    if (database &&
        !(database->pMethods->xDeviceCharacteristics(database) & SQLITE_IOCAP_POWERSAFE_OVERWRITE))
        return code;
    struct layer *layer = g_new0(struct layer, 1);
    layer->plain = file->pMethods;
    layer->methods = *layer->plain;
    layer->methods.xWrite = database ? log_write : database_write;
    layer->methods.xRead = read_file;
    layer->methods.xTruncate = truncate_file;
    layer->methods.xSync = flush_file;
    layer->methods.xFileSize = measure_file;
    layer->methods.xClose = close_file;
    file->pMethods = &layer->methods;
    return SQLITE_OK;
}

/* The connection. */

static void configure_library(void)
{
    /* Counting allocations would take a global lock for each one. */
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
    static sqlite3_vfs vfs;
    plain_vfs = sqlite3_vfs_find(NULL);
    vfs = *plain_vfs;
    vfs.zName = WRITER_VFS;
    vfs.xOpen = open_file;
    sqlite3_vfs_register(&vfs, false);
}

static void finalize(void *statement)
{
    sqlite3_finalize(statement);
}

struct db *db_open(const char *path, bool writable)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, configure_library);

    struct db *db = g_new0(struct db, 1);
    /* Absolute, because SQLite takes a name that starts with "file:" for a URI. */
    db->path = g_canonicalize_filename(path, NULL);
    db->statements = g_hash_table_new_full(NULL, NULL, NULL, finalize);
    db->names = g_hash_table_new(g_str_hash, g_str_equal);
    int access = writable ? SQLITE_OPEN_READWRITE : SQLITE_OPEN_READONLY;
    db_record(db, sqlite3_open_v2(db->path, &db->handle, access | SQLITE_OPEN_NOMUTEX | SQLITE_OPEN_EXRESCODE,
                                  writable ? WRITER_VFS : NULL));
    sqlite3_busy_timeout(db->handle, LOCK_TIMEOUT_MS);
    return db;
}

void db_close(struct db *db)
{
    if (!db)
        return;
    g_hash_table_unref(db->statements);
    g_hash_table_unref(db->names);
    sqlite3_close(db->handle);
    g_free(db->failure_text);
    g_free(db->path);
    g_free(db);
}

void db_fail(struct db *db, int code, const char *text)
{
    if (db->failure)
        return;
    db->failure = code;
    db->failure_text = g_strdup(text);
}

static const char *explain(struct db *db, int code)
{
    switch (code & 0xff) {
    case SQLITE_FULL:
        return "the disk is full; free some space on it, or lower taskd.store.max-size";
    case SQLITE_BUSY:
        return "another program has locked it; end that program's transaction";
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
        return "it is damaged; restore a backup, or move it away to start with no tasks";
    case SQLITE_IOERR:
    case SQLITE_CANTOPEN:
        /* sqlite3_system_errno misses the failures of a commit. */
        return errno ? g_strerror(errno) : sqlite3_errstr(code);
    default:
        return sqlite3_errmsg(db->handle);
    }
}

void db_record(struct db *db, int code)
{
    if (code != SQLITE_OK && code != SQLITE_ROW && code != SQLITE_DONE)
        db_fail(db, code, explain(db, code));
}

bool db_check(struct db *db, GError **error)
{
    if (!db->failure)
        return true;
    db->failure = SQLITE_OK;
    g_autofree char *text = g_steal_pointer(&db->failure_text);
    return error_set(error, ERROR_UNAVAILABLE, "%s: %s", db->path, text);
}

void db_script(struct db *db, const char *sql)
{
    if (!db->failure)
        db_record(db, sqlite3_exec(db->handle, sql, NULL, NULL, NULL));
}

void db_roll_back(struct db *db)
{
    if (!sqlite3_get_autocommit(db->handle))
        sqlite3_exec(db->handle, "ROLLBACK", NULL, NULL, NULL);
}

bool db_overwrite_deleted(struct db *db, bool overwrite)
{
    bool before = db->overwrites;
    db->overwrites = overwrite;
    sqlite3_exec(db->handle, overwrite ? "PRAGMA secure_delete = ON" : "PRAGMA secure_delete = FAST", NULL,
                 NULL, NULL);
    return before;
}

struct value db_bytes(GBytes *bytes)
{
    size_t size = 0;
    const void *data = bytes ? g_bytes_get_data(bytes, &size) : NULL;
    return (struct value)BLOB(bytes && !data ? "" : data, size);
}

void db_rebind(struct db *db, sqlite3_stmt *statement, int index, const struct value *value)
{
    if (value->type == SQLITE_INTEGER)
        db_record(db, sqlite3_bind_int64(statement, index, value->number));
    else if (value->type == SQLITE_TEXT)
        db_record(db, sqlite3_bind_text(statement, index, value->data, -1, SQLITE_STATIC));
    else if (value->data)
        db_record(db,
                  sqlite3_bind_blob64(statement, index, value->data, (uint64_t)value->number, SQLITE_STATIC));
    else
        db_record(db, sqlite3_bind_null(statement, index));
}

sqlite3_stmt *db_bind(struct db *db, const char *sql, const struct value *values, size_t count)
{
    if (db->failure)
        return NULL;
    sqlite3_stmt *statement = g_hash_table_lookup(db->statements, sql);
    if (!statement) {
        db_record(db, sqlite3_prepare_v3(db->handle, sql, -1, SQLITE_PREPARE_PERSISTENT, &statement, NULL));
        if (!statement)
            return NULL;
        g_hash_table_insert(db->statements, (void *)sql, statement);
    }
    for (size_t i = 1; i < count; i++)
        db_rebind(db, statement, (int)i, &values[i]);
    return statement;
}

bool db_next(struct db *db, sqlite3_stmt *statement)
{
    if (db->failure)
        return false;
    errno = 0;
    int code = sqlite3_step(statement);
    db_record(db, code);
    return code == SQLITE_ROW;
}

void db_finish(struct db *db, sqlite3_stmt *statement)
{
    db_next(db, statement);
    sqlite3_reset(statement);
}

int64_t db_first_number(struct db *db, sqlite3_stmt *statement)
{
    int64_t number = db_next(db, statement) ? sqlite3_column_int64(statement, 0) : 0;
    sqlite3_reset(statement);
    return number;
}

const char *column_name(struct db *db, sqlite3_stmt *row, int column)
{
    const char *text = column_text(row, column);
    if (!text || !*text)
        return NULL;
    const char *name = g_hash_table_lookup(db->names, text);
    if (!name) {
        name = g_intern_string(text);
        g_hash_table_add(db->names, (void *)name);
    }
    return name;
}
