/*
 * SQLite writes each page of a commit to its log with two system calls. They follow one another in the file,
 * and nobody else looks for them before the flush, so they can go out as one. A failure then shows at the
 * flush, and fails the same commit.
 */
#include "store/sqlite/gather.h"

#include <sqlite3.h>
#include <string.h>

#include "base/base.h"

/* SQLite's own layer takes less than 128 KiB at a time. */
#define BUFFER_BYTES (127 << 10)

struct log {
    sqlite3_io_methods methods; /* the plain ones, but for those that must see what is gathered */
    const sqlite3_io_methods *plain;
    sqlite3_int64 offset;
    int size;
    char bytes[BUFFER_BYTES];
};

static sqlite3_vfs *plain_vfs;

static struct log *log_of(sqlite3_file *file)
{
    return CONTAINER_OF(file->pMethods, struct log, methods);
}

static int write_buffer(sqlite3_file *file)
{
    struct log *log = log_of(file);
    int size = log->size;
    log->size = 0;
    return size ? log->plain->xWrite(file, log->bytes, size, log->offset) : SQLITE_OK;
}

static int log_write(sqlite3_file *file, const void *data, int size, sqlite3_int64 offset)
{
    struct log *log = log_of(file);
    INVARIANT(size <= BUFFER_BYTES);
    if (offset != log->offset + log->size || size > BUFFER_BYTES - log->size) {
        int code = write_buffer(file);
        if (code != SQLITE_OK)
            return code;
    }
    log->offset = offset - log->size;
    memcpy(log->bytes + log->size, data, size);
    log->size += size;
    return SQLITE_OK;
}

static int log_read(sqlite3_file *file, void *data, int size, sqlite3_int64 offset)
{
    return write_buffer(file) ?: log_of(file)->plain->xRead(file, data, size, offset);
}

static int log_truncate(sqlite3_file *file, sqlite3_int64 size)
{
    return write_buffer(file) ?: log_of(file)->plain->xTruncate(file, size);
}

static int log_flush(sqlite3_file *file, int flags)
{
    return write_buffer(file) ?: log_of(file)->plain->xSync(file, flags);
}

static int log_measure(sqlite3_file *file, sqlite3_int64 *size)
{
    return write_buffer(file) ?: log_of(file)->plain->xFileSize(file, size);
}

/* What has not been flushed by now belongs to a transaction that was rolled back. */
static int log_close(sqlite3_file *file)
{
    g_autofree struct log *log = log_of(file);
    file->pMethods = log->plain;
    return file->pMethods->xClose(file);
}

static int open_file(UNUSED sqlite3_vfs *vfs, const char *path, sqlite3_file *file, int flags, int *granted)
{
    int code = plain_vfs->xOpen(plain_vfs, path, file, flags, granted);
    if (code != SQLITE_OK || !(flags & SQLITE_OPEN_WAL))
        return code;
    /* Without power-safe overwrite SQLite pads the log after the flush, and readers need that padding. */
    sqlite3_file *database = sqlite3_database_file_object(path);
    if (!(database->pMethods->xDeviceCharacteristics(database) & SQLITE_IOCAP_POWERSAFE_OVERWRITE))
        return code;
    struct log *log = g_new0(struct log, 1);
    log->plain = file->pMethods;
    log->methods = *log->plain;
    log->methods.xWrite = log_write;
    log->methods.xRead = log_read;
    log->methods.xTruncate = log_truncate;
    log->methods.xSync = log_flush;
    log->methods.xFileSize = log_measure;
    log->methods.xClose = log_close;
    file->pMethods = &log->methods;
    return SQLITE_OK;
}

void gather_register(void)
{
    static sqlite3_vfs vfs;
    plain_vfs = sqlite3_vfs_find(NULL);
    vfs = *plain_vfs;
    vfs.zName = GATHER_VFS;
    vfs.xOpen = open_file;
    sqlite3_vfs_register(&vfs, false);
}
