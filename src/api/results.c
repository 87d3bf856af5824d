/* A batch's results, streamed. The reply begins after the first piece, so it can still be an error. */
#include "task/query/results.h"

#include "api/handlers.h"

struct download {
    struct http_request *request;
    struct http_stream *stream;
    struct results *results;
};

static void close_download(void *context)
{
    g_autofree struct download *download = context;
    results_free(download->results);
}

static void give_piece(const struct results_piece *piece, void *context)
{
    const struct download *download = context;
    http_stream_give(download->stream, piece->error ? NULL : piece->lines, piece->last);
}

static void read_more(struct http_stream *stream, void *context)
{
    struct download *download = context;
    download->stream = stream;
    results_read(download->results, give_piece, download);
}

static void begin_reply(const struct results_piece *piece, void *context)
{
    struct download *download = context;
    if (piece->error) {
        http_reply_error(download->request, piece->error);
    } else if (piece->last) {
        http_reply_bytes(download->request, 200, MEDIA_LINES, piece->lines);
    } else if (!piece->records->len) {
        results_read(download->results, begin_reply, download);
        return;
    } else {
        http_reply_stream(download->request, MEDIA_LINES, piece->lines,
                          (struct http_source){read_more, close_download, download});
        return;
    }
    close_download(download);
}

void render_batch_results(const struct api_call *call, const struct task_reply *reply)
{
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(uint64_t));
    g_array_append_val(ids, reply->batch->id);
    struct download *download = g_new(struct download, 1);
    *download = (struct download){call->request, .results = results_new(ids)};
    results_read(download->results, begin_reply, download);
}
