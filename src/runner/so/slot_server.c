/* A plugin can write anything into a slot at any time, so each value is read once and then checked. */
#include "runner/so/slot_server.h"

#include <inttypes.h>
#include <sys/mman.h>

#include "base/id.h"
#include "runner/core/host.h"

/* Memory that another process writes is no ordinary object: the compiler must not read it twice. */
#define READ_ONCE(place) (*(const volatile typeof(place) *)&(place))

bool slot_server_open(struct slot_server *server, int fd)
{
    struct slot *slot = mmap(NULL, sizeof *slot, PROT_READ | PROT_WRITE,
                             fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
    if (slot == MAP_FAILED)
        return false;
    slot->to_host = slot->to_daemon = FUTEX_EVENT_CLEAR;
    server->slot = slot;
    return true;
}

struct local_run {
    struct run run;
    struct slot_server *server;
};

static void serve_at_once(struct run *run)
{
    slot_server_serve(CONTAINER_OF(run, struct local_run, run)->server, run->slot->op);
}

void slot_server_run_here(struct slot_server *server, struct module *module)
{
    struct local_run *local = g_new(struct local_run, 1);
    local->server = server;
    run_open(&local->run, module, server->slot, serve_at_once);
    server->run = &local->run;
}

void slot_server_close(struct slot_server *server)
{
    if (server->run)
        run_close(server->run);
    if (server->slot) {
        server->slot->phase = PHASE_LEAVE;
        futex_event_signal(&server->slot->to_host);
        munmap(server->slot, sizeof *server->slot);
    }
    g_clear_pointer(&server->run, g_free);
    server->slot = NULL;
}

static const char *read_piece(struct slot_server *server, enum piece piece, size_t *size)
{
    const struct plugin_call *call = server->now.call;
    if (piece == PIECE_TYPE || piece == PIECE_CONTEXT || piece == PIECE_KEY) {
        const char *text = (piece == PIECE_TYPE  ? call->type
                            : piece == PIECE_KEY ? call->key
                                                 : call->context)
                               ?: "";
        *size = strlen(text);
        return text;
    }
    if (piece == PIECE_SETTINGS && !server->now.settings)
        server->now.settings = settings_as_pairs(call->type_settings->settings);
    GBytes *bytes = piece == PIECE_PAYLOAD    ? call->payload
                    : piece == PIECE_SETTINGS ? server->now.settings
                                              : server->now.reply;
    *size = 0;
    return (bytes ? g_bytes_get_data(bytes, size) : NULL) ?: "";
}

void slot_server_post(struct slot_server *server, struct plugin_call *call,
                      const struct destination *destination)
{
    struct slot *slot = server->slot;
    server->now.call = call;
    struct request request = {
        .handler = destination->handler,
        .attempt = call->attempt,
        .timeout_ms = call->timeout_ms,
        .kill_after_ms = call->type_settings->kill_after_ms,
        .result_limit = call->limits->result_bytes,
        .memory_limit = destination->memory_limit,
        .settings_stamp = destination->settings_stamp,
        .has_settings = call->type_settings->settings->len > 0,
        .measures_cpu = call->measures_cpu,
        .follows_log = call->follow_log || call->output.debug_line,
    };
    id_format(call->id, request.id);
    size_t used = 0;
    for (enum piece piece = 0; piece < PIECE_SETTINGS; piece++) {
        size_t size;
        const char *bytes = read_piece(server, piece, &size);
        bool fits = size < SLOT_INPUT_SIZE - used;
        request.inputs[piece].size = size;
        request.inputs[piece].offset = fits ? used : NOT_IN_SLOT;
        if (fits) {
            *(char *)mempcpy(slot->input + used, bytes, size) = '\0';
            used += size + 1;
        }
    }
    slot->request = request;
    atomic_store_explicit(&slot->cancelled, 0, memory_order_relaxed);
    atomic_store_explicit(&slot->task_process, 0, memory_order_relaxed);
    atomic_store_explicit(&slot->crashed, 0, memory_order_relaxed);
    atomic_store_explicit(&slot->result_size, 0, memory_order_relaxed);
    atomic_store_explicit(&slot->log_size, 0, memory_order_relaxed);
    atomic_store_explicit(&slot->progress, -1, memory_order_relaxed);
    atomic_store_explicit(&slot->phase, PHASE_POSTED, memory_order_release);
}

static bool take_log(struct slot_server *server)
{
    struct slot *slot = server->slot;
    uint32_t size = slot->log_size;
    if (size == 0 || size > SLOT_LOG_SIZE)
        return size == 0;
    struct plugin_call *call = server->now.call;
    /* In one step, or a reader of the live log would see these bytes twice. */
    pthread_mutex_lock(&call->output.lock);
    call_log_locked(call, slot->log, size);
    slot->log_size = 0;
    pthread_mutex_unlock(&call->output.lock);
    return true;
}

static bool take_result(struct slot_server *server)
{
    uint32_t size = atomic_exchange(&server->slot->result_size, 0);
    GString *result = server->now.result ?: (server->now.result = g_string_new(""));
    if (size > SLOT_WINDOW_SIZE || result->len + size > (size_t)server->now.call->limits->result_bytes)
        return false;
    g_string_append_len(result, server->slot->result, size);
    server->now.bytes_moved += size;
    return true;
}

static bool serve_fetch(struct slot_server *server, uint32_t piece, uint64_t offset)
{
    size_t size = 0;
    const char *bytes = piece < PIECE_COUNT ? read_piece(server, piece, &size) : NULL;
    if (!bytes || offset > size)
        return false;
    size_t part = MIN(size - offset, SLOT_WINDOW_SIZE);
    memcpy(server->slot->window, bytes + offset, part);
    server->slot->op_result = size;
    server->now.bytes_moved += part;
    return true;
}

static bool change_context(struct slot_server *server, uint64_t size)
{
    if (size > CONTEXT_MAX_BYTES)
        return false;
    g_autofree char *context = g_strndup(server->slot->window, size);
    bool valid = g_utf8_validate(context, -1, NULL);
    if (valid) {
        g_free(server->now.call->output.context);
        server->now.call->output.context = g_steal_pointer(&context);
    }
    server->slot->op_result = valid;
    return true;
}

bool slot_server_serve(struct slot_server *server, uint32_t op)
{
    struct op_arguments arguments = READ_ONCE(server->slot->arguments);
    switch (op) {
    case OP_FETCH:
        return serve_fetch(server, arguments.piece, arguments.number);
    case OP_UPLOAD:
        return slot_server_take_upload(server, arguments.number);
    case OP_FLUSH_RESULT:
        return take_result(server);
    case OP_FLUSH_LOG:
        return take_log(server);
    case OP_REASON:
        if (arguments.number <= REASON_MAX_BYTES)
            call_set_reason(server->now.call, server->slot->window, arguments.number);
        return arguments.number <= REASON_MAX_BYTES;
    case OP_CONTEXT:
        return change_context(server, arguments.number);
    case OP_AWAIT:
        return slot_server_await_child(server, arguments.number);
    case OP_SUBMIT:
    case OP_RECALL ... OP_STEP_MAP:
        return slot_server_end_upload(server, op, &arguments);
    default:
        return false;
    }
}

static char *read_error(const struct slot *slot, size_t size_max)
{
    g_autofree char *copy = g_strndup(slot->error, MIN(size_max, SLOT_ERROR_SIZE));
    return g_utf8_make_valid(copy, -1);
}

static bool gather_result(struct slot_server *server)
{
    struct plugin_call *call = server->now.call;
    if (server->now.result) {
        if (!take_result(server))
            return false;
        size_t size = server->now.result->len;
        char *bytes = g_string_free(g_steal_pointer(&server->now.result), false);
        call->result = size ? g_bytes_new_take(g_realloc(bytes, size), size) : (g_free(bytes), NULL);
        return true;
    }
    uint32_t size = server->slot->result_size;
    if (size > MIN(SLOT_WINDOW_SIZE, call->limits->result_bytes))
        return false;
    call->result = size ? g_bytes_new(server->slot->result, size) : NULL;
    return true;
}

bool slot_server_read_outcome(struct slot_server *server, enum call_result *result)
{
    struct plugin_call *call = server->now.call;
    struct slot_outcome outcome = READ_ONCE(server->slot->outcome);
    if (outcome.error_size > SLOT_ERROR_SIZE || outcome.cpu_us < 0 || server->slot->log_size > SLOT_LOG_SIZE)
        return false;
    call->cpu_us = outcome.cpu_us;
    if (outcome.has_usage)
        call->usage = (struct call_usage){true, MAX(outcome.used_cpu_ms, 0), MAX(outcome.peak_bytes, 0)};
    call->brief = outcome.brief;
    call->has_exit_code = outcome.has_exit_code;
    call->exit_code = outcome.exit_code;
    *result = outcome.status == TASKD_GAVE_UP ? CALL_GAVE_UP
              : outcome.timed_out             ? CALL_TIMED_OUT
                                              : CALL_FAILED;
    if (outcome.status != TASKD_OK && outcome.status != TASKD_GAVE_UP)
        call->retry_in_ms = CLAMP(outcome.retry_in_ms, 0, RETRY_IN_MAX_MS);
    if (outcome.overflowed) {
        call_refuse_result(call);
    } else if (outcome.status == TASKD_OK) {
        *result = CALL_SUCCEEDED;
        call->complete = outcome.complete;
        return gather_result(server);
    } else if (outcome.error_size > 0) {
        call->error = read_error(server->slot, outcome.error_size);
    } else {
        call->error = g_strdup_printf("the handler returned %" PRId32 " without saying why", outcome.status);
    }
    return true;
}

char *slot_server_read_crash(const struct slot_server *server)
{
    return server->slot->crashed ? read_error(server->slot, SLOT_ERROR_SIZE) : NULL;
}

void slot_server_finish(struct slot_server *server)
{
    take_log(server);
    /* Thousands of threads that each once moved much would otherwise all keep their windows in memory. */
    if (server->now.bytes_moved > (size_t)4 * SLOT_WINDOW_SIZE) {
        size_t page = getpagesize();
        madvise((char *)server->slot + page, sizeof *server->slot / page * page - page,
                server->run ? MADV_DONTNEED : MADV_REMOVE);
    }
    if (server->now.result)
        g_string_free(server->now.result, true);
    if (server->now.upload)
        g_string_free(server->now.upload, true);
    g_clear_pointer(&server->now.settings, g_bytes_unref);
    g_clear_pointer(&server->now.reply, g_bytes_unref);
    g_clear_pointer(&server->now.children, g_array_unref);
    memset(&server->now, 0, sizeof server->now);
}
