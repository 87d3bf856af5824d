/* `gzip`: compresses the payload. settings.level goes from 1 (fastest) to 9 (smallest). */
#include <taskd/plugin.h>

#include <string.h>
#define ZLIB_CONST
#include <zlib.h>

#define GZIP_WINDOW_BITS (MAX_WBITS + 16) /* the 16 asks for a gzip header */
#define MEMORY_LEVEL 8

static int gzip(taskd_task *task)
{
    const char *level = taskd_setting(task, "level");
    if (level && (strlen(level) != 1 || !strchr("123456789", *level)))
        return taskd_give_up(task, "settings.level must be from 1 to 9");

    size_t size;
    z_stream stream = {.next_in = (const Bytef *)taskd_payload(task, &size)};
    stream.avail_in = (uInt)size;
    if (deflateInit2(&stream, level ? *level - '0' : Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW_BITS,
                     MEMORY_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK)
        return taskd_fail(task, "out of memory");

    int outcome = Z_OK;
    int status = TASKD_OK;
    while (outcome == Z_OK && status == TASKD_OK && !taskd_cancelled(task)) {
        Bytef chunk[16 * 1024];
        stream.next_out = chunk;
        stream.avail_out = sizeof chunk;
        outcome = deflate(&stream, Z_FINISH);
        status = taskd_write(task, chunk, sizeof chunk - stream.avail_out);
        taskd_progress(task, size ? (double)stream.total_in / (double)size : 1);
    }
    deflateEnd(&stream);
    if (status == TASKD_OK && outcome != Z_STREAM_END)
        return taskd_fail(task, "stopped after %lu of %zu bytes", stream.total_in, size);
    return status;
}

TASKD_PLUGIN(plugin)
{
    return taskd_register(plugin, "gzip", gzip);
}
