/* A host's reports, and whatever it may leave in a slot, must be safe for the daemon to read. */
#include "base/error.h"
#include "plugin/dialogue.h"
#include "plugin/report.h"

static const struct limit_settings limits = {
    .payload_bytes = 100000, .result_bytes = 100000, .log_bytes = 200};

static bool is_text(const char *text)
{
    return !text || g_utf8_validate(text, -1, NULL);
}

static uint64_t submit_child(UNUSED struct plugin_call *call, const struct child_request *request,
                             GError **error)
{
    INVARIANT(request->type && is_text(request->type) && is_text(request->executor) && is_text(request->key));
    INVARIANT(is_text(request->context) && request->delay_ms >= 0 && request->timeout_ms >= 0);
    INVARIANT(g_bytes_get_size(request->payload) <= (size_t)limits.payload_bytes);
    return request->priority < 0 ? error_set(error, ERROR_FULL, "refused") : 42;
}

static GBytes *await_child(UNUSED struct plugin_call *call, uint64_t child, UNUSED GError **error)
{
    INVARIANT(child == 42);
    return g_bytes_new("result", 6);
}

static void read_as_report(const char *data, size_t size)
{
    struct report_header header;
    g_autofree char *text = report_parse(data, size, &header);
    INVARIANT(is_text(text));
    g_auto(GStrv) handlers = text ? report_parse_handlers(text) : NULL;
    INVARIANT(!handlers || (handlers[0] && g_strv_length(handlers) <= HANDLERS_MOST));
}

/* What a host writes before one question. */
struct scribble {
    struct question question;
    struct outcome outcome;
    double progress;
    uint32_t result_size;
    uint32_t log_size;
    uint8_t ask;
    uint8_t crashed;
    char text[22];
};

static void scribble_on(struct slot *slot, const struct scribble *scribble)
{
    slot->question = scribble->question;
    slot->outcome = scribble->outcome;
    slot->progress = scribble->progress;
    slot->result_size = scribble->result_size;
    slot->log_size = scribble->log_size;
    slot->crashed = scribble->crashed;
    char *buffers[] = {slot->window, slot->log, slot->error};
    for (size_t i = 0; i < G_N_ELEMENTS(buffers); i++)
        memcpy(buffers[i], scribble->text, sizeof scribble->text);
}

static void read_as_slot(struct dialogue *dialogue, const char *data, size_t size)
{
    struct type_settings type = {.settings = g_array_new(false, false, sizeof(struct setting))};
    struct plugin_call call = {.type_settings = &type,
                               .limits = &limits,
                               .type = "type",
                               .id = 1,
                               .submit_child = submit_child,
                               .await_child = await_child};
    dialogue_post(dialogue, &call, &(struct destination){0});
    struct scribble scribble;
    for (bool sound = true; sound && size >= sizeof scribble;
         data += sizeof scribble, size -= sizeof scribble) {
        memcpy(&scribble, data, sizeof scribble);
        scribble_on(dialogue->slot, &scribble);
        double fraction = 0;
        dialogue_read_progress(dialogue, &fraction);
        INVARIANT(fraction >= 0 && fraction <= 1);
        g_bytes_unref(dialogue_read_log(dialogue));
        sound = dialogue_answer(dialogue, ASK_DONE + scribble.ask);
    }

    enum call_result result;
    if (dialogue_read_outcome(dialogue, &result))
        INVARIANT((result == CALL_SUCCEEDED) == !call.error);
    g_autofree char *crash = dialogue_read_crash(dialogue);
    dialogue_keep_log(dialogue);
    INVARIANT(is_text(crash) && is_text(call.error));
    INVARIANT(!call.result || g_bytes_get_size(call.result) <= (size_t)limits.result_bytes);
    INVARIANT(!call.log || g_bytes_get_size(call.log) <= (size_t)limits.log_bytes);
    dialogue_clear(dialogue);
    g_bytes_unref(call.result);
    g_bytes_unref(call.log);
    g_free(call.error);
    g_array_unref(type.settings);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* On the heap, where the sanitizer knows its bounds. */
    struct dialogue dialogue = {.slot = aligned_alloc(alignof(struct slot), sizeof(struct slot)),
                                .log_lock = PTHREAD_MUTEX_INITIALIZER};
    memset(dialogue.slot, 0, sizeof *dialogue.slot);
    read_as_report((const char *)data, size);
    read_as_slot(&dialogue, (const char *)data, size);
    free(dialogue.slot);
    return 0;
}
