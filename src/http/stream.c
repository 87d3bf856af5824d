/*
 * A reply that is sent in chunks while it is made. Only one piece is held at a time, and the next is asked
 * for once the client has taken it. Meanwhile the connection is suspended.
 */
#include "http/exchange.h"

#define BLOCK_BYTES 65536

struct http_stream {
    struct http_request *request;
    struct http_source source;
    GBytes *piece; /* NULL after a failure */
    size_t sent;
    bool last;
};

void http_stream_give(struct http_stream *stream, GBytes *piece, bool last)
{
    struct http_request *request = stream->request;
    g_clear_pointer(&stream->piece, g_bytes_unref);
    bodies_forget_reply(request->counted_reply_bytes);
    request->counted_reply_bytes = stream->sent = 0;
    stream->last = last;
    size_t size = piece ? g_bytes_get_size(piece) : 0;
    if (piece && (size < LARGE_REPLY_BYTES || bodies_count_reply(size, NULL))) {
        request->counted_reply_bytes = size < LARGE_REPLY_BYTES ? 0 : size;
        stream->piece = g_bytes_ref(piece);
    }
    exchange_resume_reply(request);
}

static ssize_t read_block(void *context, UNUSED uint64_t position, char *block, size_t room)
{
    struct http_stream *stream = context;
    mhd_loop_expect_more();
    if (!stream->piece)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    size_t size;
    const char *data = g_bytes_get_data(stream->piece, &size);
    if (stream->sent < size) {
        size_t count = MIN(room, size - stream->sent);
        memcpy(block, data + stream->sent, count);
        stream->sent += count;
        connection_enter(stream->request->connection, PHASE_TRANSFERRING);
        return (ssize_t)count;
    }
    if (stream->last)
        return MHD_CONTENT_READER_END_OF_STREAM;
    if (!exchange_suspend_reply(stream->request))
        return MHD_CONTENT_READER_END_WITH_ERROR;
    stream->source.more(stream, stream->source.context);
    return 0;
}

static void stream_free(void *context)
{
    g_autofree struct http_stream *stream = context;
    g_bytes_unref(stream->piece);
    stream->source.closed(stream->source.context);
}

struct MHD_Response *stream_response_new(struct http_request *request, GBytes *first,
                                         struct http_source source)
{
    struct http_stream *stream = g_new(struct http_stream, 1);
    *stream = (struct http_stream){request, source, .piece = g_bytes_ref(first)};
    return MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES, read_block, stream, stream_free);
}
