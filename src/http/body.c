/* Bodies on their way in and out, and the memory that they hold. */
#include <string.h>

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
