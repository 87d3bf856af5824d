/* A handler's operations on child tasks and steps. */
#include "base/error.h"
#include "base/id.h"
#include "model/batch_body.h"
#include "model/submission.h"
#include "runner/so/slot_server.h"

enum { UPLOAD_TEXT_MAX = 16 * 1024, UPLOAD_TEXTS_MAX = 8 * UPLOAD_TEXT_MAX };

bool slot_server_take_upload(struct slot_server *server, uint64_t size)
{
    if (size > SLOT_WINDOW_SIZE)
        return false;
    GString *upload = server->now.upload ?: (server->now.upload = g_string_new(""));
    /* Past this it is refused as too large, whatever follows. */
    if (upload->len <= call_body_max(server->now.call) + UPLOAD_TEXTS_MAX)
        g_string_append_len(upload, server->slot->window, size);
    server->now.bytes_moved += size;
    return true;
}

/* Takes `reply`. Without one, the reply is the error, if there is one. */
static void set_reply(struct slot_server *server, GBytes *reply, const GError *error)
{
    server->slot->op_result = reply != NULL;
    g_bytes_unref(server->now.reply);
    const char *message = error ? error->message : "";
    server->now.reply = reply ?: g_bytes_new(message, strlen(message));
    size_t size;
    const char *bytes = g_bytes_get_data(server->now.reply, &size) ?: "";
    size_t part = MIN(size, SLOT_WINDOW_SIZE);
    memcpy(server->slot->window, bytes, part);
    server->slot->reply_size = size;
    server->now.bytes_moved += part;
}

/* NULL unless a short text with its NUL comes next. */
static const char *take_text(struct span *upload)
{
    const char *text = upload->data, *end = memchr(text, '\0', MIN(upload->size, UPLOAD_TEXT_MAX));
    if (!end || !g_utf8_validate(text, -1, NULL))
        return NULL;
    upload->size -= (size_t)(end + 1 - text);
    upload->data = end + 1;
    return text;
}

/* As a query would spell it, or empty. */
static bool read_spelt_option(const char *option, struct span *upload, struct record *request, GError **error)
{
    const char *text = take_text(upload);
    if (!text)
        return error_set(error, ERROR_INVALID, "a child's %s is too long, or is not UTF-8 text", option);
    return !*text || field_parse(field_of_option(option), text, request, error);
}

/* The caller frees the request's `after`, even if this fails. */
static bool read_options(const struct plugin_call *call, const struct op_arguments *arguments,
                         struct span *upload, struct record *request, GError **error)
{
    *request = (struct record){.context = (char *)call_context(call),
                               .priority = arguments->priority,
                               .delay_ms = arguments->delay_ms,
                               .timeout_ms = arguments->timeout_ms};
    const char **texts[] = {&request->type, &request->executor, (const char **)&request->key};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        const char *text = take_text(upload);
        if (!text)
            return error_set(error, ERROR_INVALID,
                             "a child's type, executor and key must be short UTF-8 text");
        *texts[i] = *text ? text : NULL;
    }
    static const char *const spelt[] = {"group", "unique", "expires", "on-conflict",
                                        "after", "run-if", "gather"};
    for (size_t i = 0; i < G_N_ELEMENTS(spelt); i++)
        if (!read_spelt_option(spelt[i], upload, request, error))
            return false;
    if (!request->type)
        return error_set(error, ERROR_INVALID, "a child needs a type");
    const int64_t century_ms = INT64_C(36525) * 24 * 3600 * 1000;
    if (MIN(request->delay_ms, request->timeout_ms) < 0 ||
        MAX(request->delay_ms, request->timeout_ms) > century_ms)
        return error_set(error, ERROR_INVALID, "a child's delay and timeout must be from 0 to 100 years");
    return true;
}

static void submit_child(struct slot_server *server, const struct op_arguments *arguments, struct span rest)
{
    struct plugin_call *call = server->now.call;
    g_autoptr(GError) error = NULL;
    struct record request;
    uint64_t id = 0;
    if (read_options(call, arguments, &rest, &request, &error) &&
        call_check_child_payload(call, rest.size, &error)) {
        request.payload = g_bytes_new(rest.data, rest.size);
        id = call->submit_child(call, &request, &error);
        g_bytes_unref(request.payload);
    }
    g_clear_pointer(&request.after, g_array_unref);

    if (id)
        ids_append(&server->now.children, id);
    char text[ID_TEXT_SIZE];
    set_reply(server, id ? g_bytes_new(id_format(id, text), ID_TEXT_SIZE - 1) : NULL, error);
    if (id && call->found_twin)
        server->slot->op_result = CHILD_IS_DUPLICATE;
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

static GBytes *pack_outcomes(const GPtrArray *outcomes)
{
    GString *packed = g_string_new("");
    for (unsigned i = 0; i < outcomes->len; i++) {
        const struct record *child = outcomes->pdata[i];
        const char *bytes = child->error ?: "";
        size_t size = strlen(bytes);
        if (child->result)
            bytes = g_bytes_get_data(child->result, &size) ?: "";
        char id[ID_TEXT_SIZE];
        g_string_append_printf(packed, "%s%c%s%c%zu%c", id_format(child->id, id), 0, state_name(child->state),
                               0, size, 0);
        g_string_append_c(g_string_append_len(packed, bytes, (gssize)size), '\0');
    }
    return g_string_free_to_bytes(packed);
}

_Static_assert(OP_STEP_MAP - OP_RECALL == STEP_AWAIT_MAP, "an operation is passed on by its offset");

static void perform_step(struct slot_server *server, enum slot_op op, const struct op_arguments *arguments,
                         struct span rest)
{
    struct plugin_call *call = server->now.call;
    g_autoptr(GError) error = NULL;
    struct record options = {0};
    struct step_request request = {op - OP_RECALL, take_text(&rest) ?: "", .ms = arguments->delay_ms};
    if (op == OP_STEP_MAP && read_options(call, arguments, &rest, &options, &error))
        request.options = &options;
    g_autoptr(GBytes) body = g_bytes_new(rest.data, rest.size);
    enum step_answer answer = call_perform_step(call, &request, body, rest.size, &error);
    g_clear_pointer(&options.after, g_array_unref);

    g_autoptr(GPtrArray) outcomes = request.outcomes;
    GBytes *value = outcomes ? pack_outcomes(outcomes) : request.found;
    set_reply(server, value, error);
    server->slot->op_result = value                      ? STEP_HAS_VALUE
                              : answer == STEP_SUSPENDED ? TASKD_SUSPENDED
                              : answer == STEP_MISUSED   ? TASKD_GAVE_UP
                              : answer == STEP_REFUSED   ? TASKD_FAILED
                                                         : TASKD_OK;
}

bool slot_server_end_upload(struct slot_server *server, enum slot_op op, const struct op_arguments *arguments)
{
    if (!slot_server_take_upload(server, arguments->number))
        return false;
    g_autoptr(GString) upload = g_steal_pointer(&server->now.upload);
    if (op == OP_SUBMIT)
        submit_child(server, arguments, (struct span){upload->str, upload->len});
    else
        perform_step(server, op, arguments, (struct span){upload->str, upload->len});
    return true;
}
