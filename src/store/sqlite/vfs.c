/*
 * The writer's file layer, which gathers the writes to the log and cleans the pages of the database.
 *
 * SQLite writes each page of a commit to its log with two system calls. They follow one another in the file,
 * and nobody else looks for them before the flush, so they can go out as one. A failure then shows at the
 * flush, and fails the same commit.
 */
#include "store/sqlite/vfs.h"

#include <sqlite3.h>
#include <string.h>

#include "base/base.h"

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
    /* Other pages start with a page number, whose first byte can be TABLE_LEAF only in a file of over 800 GB.
     */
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

void vfs_register(void)
{
    static sqlite3_vfs vfs;
    plain_vfs = sqlite3_vfs_find(NULL);
    vfs = *plain_vfs;
    vfs.zName = WRITER_VFS;
    vfs.xOpen = open_file;
    sqlite3_vfs_register(&vfs, false);
}
