/* The answers to a handler's questions about child tasks. */
#include "base/error.h"
#include "base/id.h"
#include "base/units.h"
#include "plugin/dialogue.h"

enum { UPLOAD_TEXTS_MOST = 16 * 1024 };

bool dialogue_take_upload(struct dialogue *dialogue, uint64_t size)
{
    if (size > SLOT_WINDOW_SIZE)
        return false;
    GString *upload = dialogue->now.upload ?: (dialogue->now.upload = g_string_new(""));
    if (upload->len > (size_t)dialogue->now.call->limits->payload_bytes + UPLOAD_TEXTS_MOST)
        dialogue->now.upload_overflowed = true;
    else
        g_string_append_len(upload, dialogue->slot->window, size);
    dialogue->now.bytes_moved += size;
    return true;
}

/* Takes `reply`. Without one, the reply is the error. */
static void set_reply(struct dialogue *dialogue, GBytes *reply, const GError *error)
{
    dialogue->slot->answer = reply != NULL;
    g_bytes_unref(dialogue->now.reply);
    dialogue->now.reply = reply ?: g_bytes_new(error->message, strlen(error->message));
}

static bool read_child_request(struct dialogue *dialogue, GBytes *upload, struct child_request *request,
                               GError **error)
{
    size_t size;
    const char *bytes = g_bytes_get_data(upload, &size);
    const char **texts[] = {&request->type, &request->executor, &request->key};
    size_t used = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        const char *end = memchr(bytes + used, '\0', MIN(size, UPLOAD_TEXTS_MOST) - used);
        if (!end || !g_utf8_validate(bytes + used, -1, NULL))
            return error_set(error, ERROR_INVALID,
                             "a child's type, executor and key must be short UTF-8 text");
        *texts[i] = bytes[used] ? bytes + used : NULL;
        used = end + 1 - bytes;
    }
    int64_t most = dialogue->now.call->limits->payload_bytes;
    if (dialogue->now.upload_overflowed || size - used > (size_t)most) {
        g_autofree char *limit = size_format(most);
        return error_set(error, ERROR_TOO_LARGE,
                         "a child's payload is over %s; raise taskd.limits.payload-size", limit);
    }
    if (!request->type)
        return error_set(error, ERROR_INVALID, "a child needs a type");
    const int64_t century_ms = INT64_C(36525) * 24 * 3600 * 1000;
    if (MIN(request->delay_ms, request->timeout_ms) < 0 ||
        MAX(request->delay_ms, request->timeout_ms) > century_ms)
        return error_set(error, ERROR_INVALID, "a child's delay and timeout must be from 0 to 100 years");
    request->payload = g_bytes_new(bytes + used, size - used);
    return true;
}

bool dialogue_submit_child(struct dialogue *dialogue, const struct question *question)
{
    if (!dialogue_take_upload(dialogue, question->number))
        return false;
    struct plugin_call *call = dialogue->now.call;
    g_autoptr(GBytes) upload = g_string_free_to_bytes(g_steal_pointer(&dialogue->now.upload));
    g_autoptr(GError) error = NULL;
    struct child_request request = {.context = dialogue_context(dialogue),
                                    .priority = question->priority,
                                    .delay_ms = question->delay_ms,
                                    .timeout_ms = question->timeout_ms};
    uint64_t id = read_child_request(dialogue, upload, &request, &error)
                      ? call->submit_child(call, &request, &error)
                      : 0;
    g_bytes_unref(request.payload);
    dialogue->now.upload_overflowed = false;

    if (id && !dialogue->now.children)
        dialogue->now.children = g_array_new(false, false, sizeof id);
    if (id)
        g_array_append_val(dialogue->now.children, id);
    char text[ID_TEXT_SIZE];
    set_reply(dialogue, id ? g_bytes_new(id_format(id, text), ID_TEXT_SIZE - 1) : NULL, error);
    return true;
}

bool dialogue_await_child(struct dialogue *dialogue, uint64_t number)
{
    const GArray *children = dialogue->now.children;
    if (!children || number >= children->len)
        return false;
    struct plugin_call *call = dialogue->now.call;
    g_autoptr(GError) error = NULL;
    GBytes *result = call->await_child(call, g_array_index(children, uint64_t, number), &error);
    set_reply(dialogue, result, error);
    return true;
}
