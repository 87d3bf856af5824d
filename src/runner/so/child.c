/* A handler's operations on child tasks. */
#include "base/error.h"
#include "base/id.h"
#include "runner/so/slot_server.h"

enum { UPLOAD_TEXTS_MAX = 16 * 1024 };

bool slot_server_take_upload(struct slot_server *server, uint64_t size)
{
    if (size > SLOT_WINDOW_SIZE)
        return false;
    GString *upload = server->now.upload ?: (server->now.upload = g_string_new(""));
    /* Past this it is refused as too large, whatever follows. */
    if (upload->len <= (size_t)server->now.call->limits->payload_bytes + UPLOAD_TEXTS_MAX)
        g_string_append_len(upload, server->slot->window, size);
    server->now.bytes_moved += size;
    return true;
}

/* Takes `reply`. Without one, the reply is the error. */
static void set_reply(struct slot_server *server, GBytes *reply, const GError *error)
{
    server->slot->op_result = reply != NULL;
    g_bytes_unref(server->now.reply);
    server->now.reply = reply ?: g_bytes_new(error->message, strlen(error->message));
}

static bool read_child_request(struct slot_server *server, GBytes *upload, struct record *request,
                               GError **error)
{
    size_t size;
    const char *bytes = g_bytes_get_data(upload, &size);
    const char **texts[] = {&request->type, &request->executor, (const char **)&request->key};
    size_t used = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        const char *end = memchr(bytes + used, '\0', MIN(size, UPLOAD_TEXTS_MAX) - used);
        if (!end || !g_utf8_validate(bytes + used, -1, NULL))
            return error_set(error, ERROR_INVALID,
                             "a child's type, executor and key must be short UTF-8 text");
        *texts[i] = bytes[used] ? bytes + used : NULL;
        used = end + 1 - bytes;
    }
    if (!call_check_child_payload(server->now.call, size - used, error))
        return false;
    if (!request->type)
        return error_set(error, ERROR_INVALID, "a child needs a type");
    const int64_t century_ms = INT64_C(36525) * 24 * 3600 * 1000;
    if (MIN(request->delay_ms, request->timeout_ms) < 0 ||
        MAX(request->delay_ms, request->timeout_ms) > century_ms)
        return error_set(error, ERROR_INVALID, "a child's delay and timeout must be from 0 to 100 years");
    request->payload = g_bytes_new(bytes + used, size - used);
    return true;
}

bool slot_server_submit_child(struct slot_server *server, const struct op_arguments *arguments)
{
    if (!slot_server_take_upload(server, arguments->number))
        return false;
    struct plugin_call *call = server->now.call;
    g_autoptr(GBytes) upload = g_string_free_to_bytes(g_steal_pointer(&server->now.upload));
    g_autoptr(GError) error = NULL;
    struct record request = {.context = (char *)call_context(call),
                             .priority = arguments->priority,
                             .delay_ms = arguments->delay_ms,
                             .timeout_ms = arguments->timeout_ms};
    uint64_t id =
        read_child_request(server, upload, &request, &error) ? call->submit_child(call, &request, &error) : 0;
    g_bytes_unref(request.payload);

    if (id && !server->now.children)
        server->now.children = g_array_new(false, false, sizeof id);
    if (id)
        g_array_append_val(server->now.children, id);
    char text[ID_TEXT_SIZE];
    set_reply(server, id ? g_bytes_new(id_format(id, text), ID_TEXT_SIZE - 1) : NULL, error);
    return true;
}

bool slot_server_await_child(struct slot_server *server, uint64_t number)
{
    const GArray *children = server->now.children;
    if (!children || number >= children->len)
        return false;
    struct plugin_call *call = server->now.call;
    g_autoptr(GError) error = NULL;
    struct child_await await = {.id = g_array_index(children, uint64_t, number), .wait_ms = AWAIT_FOREVER};
    GBytes *result = call->await_child(call, &await, &error);
    set_reply(server, result, error);
    return true;
}
