/* A host's reports, and whatever it may leave in a slot, must be safe for the daemon to read. */
#include "base/error.h"

#include "runner/so/so.h"

static const struct limit_settings limits = {
    .payload_bytes = 100000, .result_bytes = 100000, .log_bytes = 200};

static bool is_text(const char *text)
{
    return !text || g_utf8_validate(text, -1, NULL);
}

static uint64_t submit_child(UNUSED struct plugin_call *call, const struct record *request, GError **error)
{
    INVARIANT(request->type && is_text(request->type) && is_text(request->executor) && is_text(request->key));
    INVARIANT(is_text(request->context) && request->delay_ms >= 0 && request->timeout_ms >= 0);
    INVARIANT(g_bytes_get_size(request->payload) <= (size_t)limits.payload_bytes);
    return request->priority < 0 ? error_set(error, ERROR_FULL, "refused") : 42;
}

static GBytes *await_child(UNUSED struct plugin_call *call, struct child_await *await, UNUSED GError **error)
{
    INVARIANT(await->id == 42);
    return g_bytes_new("result", 6);
}

static void read_as_report(const char *data, size_t size)
{
    struct report_header header;
    g_autofree char *text = report_parse(data, size, &header);
    INVARIANT(is_text(text));
}

/* What a host writes before one operation. */
struct scribble {
    struct op_arguments arguments;
    struct slot_outcome outcome;
    double progress;
    uint32_t result_size;
    uint32_t log_size;
    uint8_t op;
    uint8_t crashed;
    char text[22];
};

static void scribble_on(struct slot *slot, const struct scribble *scribble)
{
    slot->arguments = scribble->arguments;
    slot->outcome = scribble->outcome;
    slot->progress = scribble->progress;
    slot->result_size = scribble->result_size;
    slot->log_size = scribble->log_size;
    slot->crashed = scribble->crashed;
    char *buffers[] = {slot->window, slot->log, slot->error};
    for (size_t i = 0; i < G_N_ELEMENTS(buffers); i++)
        memcpy(buffers[i], scribble->text, sizeof scribble->text);
}

static void read_as_slot(struct channel *channel, const char *data, size_t size)
{
    struct type_settings type = {.settings = g_array_new(false, false, sizeof(struct setting))};
    struct plugin_call call = {.type_settings = &type,
                               .limits = &limits,
                               .type = "type",
                               .id = 1,
                               .submit_child = submit_child,
                               .await_child = await_child};
    struct slot_server *server = server_of(channel);
    call_output_open(&call);
    slot_server_post(server, &call, &(struct destination){0});
    struct scribble scribble;
    for (bool sound = true; sound && size >= sizeof scribble;
         data += sizeof scribble, size -= sizeof scribble) {
        memcpy(&scribble, data, sizeof scribble);
        scribble_on(server->slot, &scribble);
        double fraction = 0;
        so_progress_locked(channel, &fraction);
        INVARIANT(fraction >= 0 && fraction <= 1);
        size_t pending;
        so_pending_log_locked(channel, &pending);
        INVARIANT(pending <= SLOT_LOG_SIZE);
        sound = slot_server_serve(server, OP_DONE + scribble.op);
    }

    enum call_result result;
    if (slot_server_read_outcome(server, &result))
        INVARIANT((result == CALL_SUCCEEDED) == !call.error);
    g_autofree char *crash = slot_server_read_crash(server);
    slot_server_finish(server);
    call_output_close(&call);
    INVARIANT(is_text(crash) && is_text(call.error));
    INVARIANT(!call.result || g_bytes_get_size(call.result) <= (size_t)limits.result_bytes);
    INVARIANT(!call.log || g_bytes_get_size(call.log) <= (size_t)limits.log_bytes);

    g_bytes_unref(call.result);
    g_bytes_unref(call.log);
    g_free(call.error);
    call_steps_clear(&call.steps);
    g_array_unref(type.settings);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* On the heap, where the sanitizer knows its bounds. */
    struct slot *slot = memset(aligned_alloc(alignof(struct slot), sizeof *slot), 0, sizeof *slot);
    struct so_channel own = {.server.slot = slot};
    read_as_report((const char *)data, size);
    read_as_slot(&own.channel, (const char *)data, size);
    free(slot);
    return 0;
}
