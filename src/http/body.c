/* Bodies on their way in and out, and the memory that they hold. */
#define ZLIB_CONST
#include <string.h>
#include <zlib.h>

#include "base/error.h"
#include "base/units.h"
#include "http/exchange.h"

#define CONTROL_BYTES 65536
#define LINES_FACTOR 4
#define REPLY_BYTES_MAX ((size_t)256 << 20)

static struct http_budget budget;
static size_t payload_limit, memory_limit;
static size_t reply_bytes;

void bodies_set_budget(const struct http_budget *given)
{
    budget = *given;
}

void bodies_configure(const struct limit_settings *limits)
{
    payload_limit = (size_t)limits->payload_bytes;
    memory_limit = (size_t)limits->memory_bytes;
}

/* Control messages are left out, so that an operator can still act when memory is full. */
static bool is_counted(const struct body *body)
{
    return body->kind == BODY_PAYLOAD || body->kind == BODY_LINES;
}

static bool refuse_size(const struct body *body, GError **error)
{
    const char *advice = "this route takes no more";
    if (is_counted(body) && body->limit == memory_limit)
        advice = "send less, or raise taskd.limits.memory";
    else if (body->kind == BODY_PAYLOAD)
        advice = "send less, or raise taskd.limits.payload-size";
    else if (body->kind == BODY_LINES)
        advice = "split the batch, whose body may be four times taskd.limits.payload-size";
    g_autofree char *limit = size_format((int64_t)body->limit);
    return error_set(error, ERROR_TOO_LARGE, "the body is larger than %s; %s", limit, advice);
}

bool body_expect(struct body *body, enum body_kind kind, uint64_t declared, GError **error)
{
    *body = (struct body){.kind = kind, .declared = declared, .limit = CONTROL_BYTES};
    if (is_counted(body))
        body->limit = MIN(payload_limit * (kind == BODY_LINES ? LINES_FACTOR : 1), memory_limit);
    return declared <= body->limit || refuse_size(body, error);
}

struct need {
    const struct body *body;
    size_t bytes;
    bool met;
};

static bool evict_upload(struct connection *connection, void *context)
{
    struct need *need = context;
    struct http_request *request = connection->request;
    if (!request || &request->body == need->body || !request->body.capacity || !is_counted(&request->body))
        return true;
    GError *error = NULL;
    error_set(&error, ERROR_FULL, "the body came too slowly while memory was short; send it again");
    exchange_refuse_body(request, error);
    need->met = budget.reserve(need->bytes, NULL);
    return !need->met;
}

static bool reserve(const struct body *body, size_t bytes, GError **error)
{
    if (!is_counted(body) || budget.reserve(bytes, NULL))
        return true;
    struct need need = {body, bytes, false};
    connections_each_stalled(evict_upload, &need);
    return need.met || budget.reserve(bytes, error);
}

/* Memory is reserved as bytes arrive, so that a declared size alone holds none. */
static bool grow(struct body *body, size_t needed, GError **error)
{
    size_t capacity = MAX(needed, MIN(2 * body->capacity, body->declared ? body->declared : body->limit));
    if (!reserve(body, capacity - body->capacity, error))
        return false;
    char *data = g_try_realloc(body->data, capacity + 1);
    body->capacity = capacity;
    if (!data)
        return error_set(error, ERROR_FULL, "there is no memory for the body; try again later");
    body->data = data;
    return true;
}

bool body_append(struct body *body, const char *data, size_t size, GError **error)
{
    if (size > body->limit - body->size)
        return refuse_size(body, error);
    if (size > body->capacity - body->size && !grow(body, body->size + size, error))
        return false;
    memcpy(body->data + body->size, data, size);
    body->size += size;
    body->data[body->size] = '\0';
    return true;
}

GBytes *body_take(struct body *body)
{
    if (body->capacity > body->size)
        body->data = g_realloc(body->data, body->size + 1);
    GBytes *bytes =
        body->size ? g_bytes_new_take(g_steal_pointer(&body->data), body->size) : bytes_new_empty();
    body_clear(body);
    return bytes;
}

void body_clear(struct body *body)
{
    if (body->capacity && is_counted(body))
        budget.release(body->capacity);
    g_clear_pointer(&body->data, g_free);
    body->size = body->capacity = 0;
}

static bool has_room_for_reply(size_t size)
{
    return !reply_bytes || reply_bytes + size <= REPLY_BYTES_MAX;
}

static bool evict_download(struct connection *connection, void *context)
{
    struct http_request *request = connection->request;
    if (request && request->counted_reply_bytes) {
        bodies_forget_reply(request->counted_reply_bytes);
        request->counted_reply_bytes = 0;
        connection_evict(connection);
    }
    return !has_room_for_reply(*(size_t *)context);
}

bool bodies_count_reply(size_t size, GError **error)
{
    if (!has_room_for_reply(size))
        connections_each_stalled(evict_download, &size);
    if (!has_room_for_reply(size))
        return error_set(error, ERROR_FULL, "too many large replies are being sent; try again shortly");
    reply_bytes += size;
    return true;
}

void bodies_forget_reply(size_t size)
{
    reply_bytes -= size;
}

/* Unpacks gzip bodies in slices, between which the loop does other work. */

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
