/* What a handler says while it runs, whichever runner carries it. */
#include "base/error.h"
#include "base/id.h"
#include "base/log.h"
#include "base/units.h"
#include "runner/core/runner.h"

#define TASK_LOGGER "taskd.task.log"

enum { DEBUG_LINE_MAX = 4096 };

void call_output_open(struct plugin_call *call)
{
    call->output.log.limit = call->limits->log_bytes;
    if (call->earlier_log) {
        pthread_mutex_lock(&call->output.lock);
        task_log_append(&call->output.log, g_bytes_get_data(call->earlier_log, NULL),
                        g_bytes_get_size(call->earlier_log));
        pthread_mutex_unlock(&call->output.lock);
    }
    if (!call->follow_log && log_enabled(TASK_LOGGER, LEVEL_DEBUG))
        call->output.debug_line = g_string_new("");
}

const char *call_context(const struct plugin_call *call)
{
    return call->output.context ?: call->context;
}

static void write_debug_line(struct plugin_call *call, GString *line)
{
    char id[ID_TEXT_SIZE];
    g_autofree char *text = g_utf8_make_valid(line->str, line->len);
    g_autofree char *context = g_strdup_printf("task=%s\ntype=%s\n%s", id_format(call->id, id), call->type,
                                               call_context(call) ?: "");
    log_write(TASK_LOGGER, LEVEL_DEBUG, context, "%s", text);
    g_string_truncate(line, 0);
}

void call_log_locked(struct plugin_call *call, const char *bytes, size_t size)
{
    struct task_log *log = &call->output.log;
    GString *line = call->output.debug_line;
    if (call->follow_log)
        call->follow_log(bytes, size);
    /* A flood reaches the daemon's log only as far as the task's own limit. */
    for (size_t i = 0; line && i < size && log->total + i < log->limit; i++) {
        if (bytes[i] != '\n')
            g_string_append_c(line, bytes[i]);
        if (bytes[i] == '\n' || line->len == DEBUG_LINE_MAX)
            write_debug_line(call, line);
    }
    task_log_append(log, bytes, size);
}

void call_log(struct plugin_call *call, const char *bytes, size_t size)
{
    pthread_mutex_lock(&call->output.lock);
    call_log_locked(call, bytes, size);
    pthread_mutex_unlock(&call->output.lock);
}

void call_set_reason(struct plugin_call *call, const char *bytes, size_t size)
{
    g_autofree char *copy = g_strndup(bytes, size);
    char *reason = *copy ? g_utf8_make_valid(copy, -1) : NULL;
    if (reason && call->follow_log) {
        g_autofree char *line = g_strdup_printf("taskd: %s\n", reason);
        call->follow_log(line, strlen(line));
    }
    pthread_mutex_lock(&call->output.lock);
    g_free(call->output.reason);
    call->output.reason = reason;
    pthread_mutex_unlock(&call->output.lock);
}

char *call_read_reason(struct plugin_call *call)
{
    pthread_mutex_lock(&call->output.lock);
    char *reason = g_strdup(call->output.reason);
    pthread_mutex_unlock(&call->output.lock);
    return reason;
}

void call_output_close(struct plugin_call *call)
{
    g_autoptr(GString) line = g_steal_pointer(&call->output.debug_line);
    if (line && line->len)
        write_debug_line(call, line);
    pthread_mutex_lock(&call->output.lock);
    call->log = task_log_read(&call->output.log, "", 0);
    task_log_clear(&call->output.log);
    pthread_mutex_unlock(&call->output.lock);
    g_clear_pointer(&call->output.reason, g_free);
    g_clear_pointer(&call->output.context, g_free);
}

enum call_result call_refuse_result(struct plugin_call *call)
{
    g_autofree char *limit = size_format(call->limits->result_bytes);
    return call_fail(call, CALL_FAILED,
                     "the result is over %s; return less, or raise taskd.limits.result-size", limit);
}

bool call_check_child_payload(const struct plugin_call *call, size_t size, GError **error)
{
    if (size <= (size_t)call->limits->payload_bytes)
        return true;
    g_autofree char *limit = size_format(call->limits->payload_bytes);
    return error_set(error, ERROR_TOO_LARGE, "a child's payload is over %s; raise taskd.limits.payload-size",
                     limit);
}
