/* Unpacks gzip bodies in slices, between which the loop does other work. */
#define ZLIB_CONST
#include <zlib.h>

#include "base/error.h"
#include "http/exchange.h"

/* Of input and of output: a stream of empty blocks takes time too. */
#define SLICE_BYTES 65536
#define GZIP_FORMAT (16 + MAX_WBITS)

struct unpacking {
    struct http_request *request;
    void (*done)(struct http_request *);
    struct body packed;
    z_stream stream;
    size_t consumed;
};

static void continue_next(struct timer *timer);

static GQueue waiting; /* one slice for each turn of the loop */
static struct timer turn_timer = {.fire = continue_next};

/* Returns whether there is more to do. */
static bool unpack_slice(struct unpacking *job, GError **error)
{
    static char content[SLICE_BYTES];
    z_stream *stream = &job->stream;
    uInt offered = (uInt)MIN(job->packed.size - job->consumed, SLICE_BYTES);
    stream->next_in = (const Bytef *)job->packed.data + job->consumed;
    stream->avail_in = offered;
    stream->next_out = (Bytef *)content;
    stream->avail_out = sizeof content;
    int status = inflate(stream, Z_NO_FLUSH);
    job->consumed += offered - stream->avail_in;
    /* A file may hold several gzip streams, one after another. */
    while (status == Z_STREAM_END && job->consumed < job->packed.size) {
        inflateReset(stream);
        offered = stream->avail_in;
        status = offered && stream->avail_out ? inflate(stream, Z_NO_FLUSH) : Z_OK;
        job->consumed += offered - stream->avail_in;
    }
    if (status == Z_MEM_ERROR)
        return error_set(error, ERROR_FULL, "there is no memory for the body; try again later");
    if (status != Z_OK && status != Z_STREAM_END)
        return error_set(error, ERROR_INVALID,
                         "the body is not whole gzip data (%s); send it as gzip writes it, or leave out "
                         "Content-Encoding",
                         stream->msg ? stream->msg : "it ends too soon");
    size_t size = sizeof content - stream->avail_out;
    return (!size || body_append(&job->request->body, content, size, error)) && status == Z_OK;
}

static void advance(struct unpacking *job)
{
    GError *error = NULL;
    if (job->request->stage != STAGE_ORPHANED && unpack_slice(job, &error)) {
        g_queue_push_tail(&waiting, job);
    } else {
        inflateEnd(&job->stream);
        body_clear(&job->packed);
        if (error)
            exchange_refuse_body(job->request, error);
        job->done(job->request);
    }
    if (waiting.length && !turn_timer.source)
        timer_start(&turn_timer, 0);
}

static void continue_next(UNUSED struct timer *timer)
{
    advance(g_queue_pop_head(&waiting));
}

void gzip_unpack_body(struct http_request *request, void (*done)(struct http_request *))
{
    struct unpacking *job = http_allocate(request, sizeof *job);
    *job = (struct unpacking){.request = request, .done = done, .packed = request->body};
    body_expect(&request->body, job->packed.kind, 0, NULL);
    INVARIANT(inflateInit2(&job->stream, GZIP_FORMAT) == Z_OK);
    advance(job);
}
