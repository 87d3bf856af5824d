/* The table that plugins call through, and the functions in it that need little but the module or the slot.
 */
#include "host/runtime/api.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static void api_on_before(taskd_plugin *plugin, taskd_handler hook)
{
    module_of(plugin)->before = hook;
}

static void api_on_after(taskd_plugin *plugin, taskd_after_hook hook)
{
    module_of(plugin)->after = hook;
}

static void api_on_stop(taskd_plugin *plugin, taskd_stop_hook hook)
{
    module_of(plugin)->stop = hook;
}

static void api_set_state(taskd_plugin *plugin, void *state)
{
    module_of(plugin)->state = state;
}

static void *api_plugin_state(taskd_plugin *plugin)
{
    return module_of(plugin)->state;
}

static const char *api_plugin_setting(taskd_plugin *plugin, const char *name)
{
    return pairs_find(&module_of(plugin)->settings, name);
}

static const char *api_plugin_setting_at(taskd_plugin *plugin, const char *prefix, size_t index,
                                         const char **name)
{
    return pairs_at(&module_of(plugin)->settings, prefix, index, name);
}

static int api_plugin_fail(taskd_plugin *plugin, const char *message)
{
    return taskd_plugin_fail(plugin, "%s", message ? message : "");
}

static taskd_plugin *api_plugin(taskd_task *task)
{
    return &run_of(task)->module->plugin;
}

static const char *api_payload(taskd_task *task, size_t *size)
{
    const struct run_attempt *now = &run_of(task)->now;
    if (size)
        *size = now->request.inputs[PIECE_PAYLOAD].size;
    return now->inputs[PIECE_PAYLOAD];
}

/* Adds to one of the slot's buffers, and has the daemon empty it whenever it is full. */
static void append_to_buffer(struct run *run, char *buffer, size_t capacity, _Atomic uint32_t *filled,
                             enum slot_op flush, const char *bytes, size_t size)
{
    while (size > 0) {
        uint32_t used = atomic_load_explicit(filled, memory_order_relaxed);
        if (used >= capacity) {
            run_call_daemon(run, flush, NULL);
            continue;
        }
        size_t part = MIN(size, capacity - used);
        memcpy(buffer + used, bytes, part);
        atomic_store_explicit(filled, used + part, memory_order_release);
        bytes += part;
        size -= part;
    }
}

static int api_write(taskd_task *task, const void *bytes, size_t size)
{
    struct run *run = run_of(task);
    struct run_attempt *now = &run->now;
    if (now->outcome.overflowed || size > now->request.result_limit - now->result_size) {
        now->outcome.overflowed = true;
        return TASKD_FAILED;
    }
    now->result_size += size;
    append_to_buffer(run, run->slot->result, SLOT_WINDOW_SIZE, &run->slot->result_size, OP_FLUSH_RESULT,
                     bytes, size);
    return TASKD_OK;
}

static int api_vfail(taskd_task *task, int status, const char *format, va_list arguments)
{
    struct run *run = run_of(task);
    int length = vsnprintf(run->slot->error, SLOT_ERROR_SIZE, format, arguments);
    run->now.outcome.error_size = length < 0 ? 0 : MIN(length, SLOT_ERROR_SIZE - 1);
    return status;
}

static int api_fail(taskd_task *task, int status, const char *message)
{
    taskd_fail(task, "%s", message ? message : "");
    return status;
}

static void api_set_retry_in(taskd_task *task, int64_t ms)
{
    run_of(task)->now.outcome.retry_in_ms = ms;
}

static void api_set_timed_out(taskd_task *task)
{
    run_of(task)->now.outcome.timed_out = true;
}

static void api_set_exit_code(taskd_task *task, int code)
{
    struct slot_outcome *outcome = &run_of(task)->now.outcome;
    outcome->has_exit_code = true;
    outcome->exit_code = code;
}

static void api_set_process(taskd_task *task, int pid)
{
    run_of(task)->slot->task_process = pid;
}

static void api_set_usage(taskd_task *task, int64_t cpu_ms, int64_t peak_bytes)
{
    struct slot_outcome *outcome = &run_of(task)->now.outcome;
    outcome->has_usage = true;
    outcome->used_cpu_ms = cpu_ms;
    outcome->peak_bytes = peak_bytes;
}

static int api_complete(taskd_task *task)
{
    run_of(task)->now.outcome.complete = true;
    return TASKD_OK;
}

static void api_set_reason(taskd_task *task, const char *text)
{
    struct run *run = run_of(task);
    int saved_errno = errno;
    size_t size = text ? strnlen(text, REASON_MAX_BYTES) : 0;
    memcpy(run->slot->window, text ? text : "", size);
    run_call_daemon(run, OP_REASON, &(struct op_arguments){.number = size});
    errno = saved_errno;
}

static void api_log_bytes(taskd_task *task, const void *bytes, size_t size)
{
    struct run *run = run_of(task);
    int saved_errno = errno;
    pthread_mutex_lock(&run->log_lock);
    append_to_buffer(run, run->slot->log, SLOT_LOG_SIZE, &run->slot->log_size, OP_FLUSH_LOG, bytes, size);
    if (run->now.request.follows_log)
        run_call_daemon(run, OP_FLUSH_LOG, NULL);
    pthread_mutex_unlock(&run->log_lock);
    errno = saved_errno;
}

static void api_vlog(taskd_task *task, const char *format, va_list arguments)
{
    char short_line[512];
    char *line = short_line;
    va_list again;
    va_copy(again, arguments);
    int length = vsnprintf(short_line, sizeof short_line, format, arguments);
    if (length >= (int)sizeof short_line)
        length = vasprintf(&line, format, again);
    va_end(again);
    if (length < 0)
        return;
    if (length == 0 || line[length - 1] != '\n')
        line[length++] = '\n'; /* in the place of the NUL */
    api_log_bytes(task, line, length);
    if (line != short_line)
        free(line);
}

static void api_progress(taskd_task *task, double fraction)
{
    if (!isnan(fraction))
        atomic_store_explicit(&run_of(task)->slot->progress, MAX(0, MIN(fraction, 1)), memory_order_relaxed);
}

static int api_cancelled(taskd_task *task)
{
    return run_of(task)->slot->cancelled != 0;
}

static int api_sleep(taskd_task *task, int64_t ms)
{
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    int64_t ns = deadline.tv_nsec + MAX(ms, 0) % 1000 * 1000000;
    deadline.tv_sec += MAX(ms, 0) / 1000 + ns / 1000000000;
    deadline.tv_nsec = ns % 1000000000;
    while (!api_cancelled(task))
        if (ms <= 0 || (futex_wait(&run_of(task)->slot->cancelled, 0, &deadline) < 0 && errno == ETIMEDOUT))
            return TASKD_OK;
    return TASKD_FAILED;
}

static const char *api_id(taskd_task *task)
{
    return run_of(task)->now.request.id;
}

static const char *api_type(taskd_task *task)
{
    return run_of(task)->now.inputs[PIECE_TYPE];
}

static const char *api_key(taskd_task *task)
{
    const char *key = run_of(task)->now.inputs[PIECE_KEY];
    return *key ? key : NULL;
}

static uint32_t api_attempt(taskd_task *task)
{
    return run_of(task)->now.request.attempt;
}

static int64_t api_timeout_ms(taskd_task *task)
{
    return run_of(task)->now.request.timeout_ms;
}

static int64_t api_kill_after_ms(taskd_task *task)
{
    return run_of(task)->now.request.kill_after_ms;
}

static size_t api_result_limit(taskd_task *task)
{
    return run_of(task)->now.request.result_limit;
}

const struct taskd_api runtime_api = {
    .register_handler = api_register,
    .on_before = api_on_before,
    .on_after = api_on_after,
    .on_stop = api_on_stop,
    .set_state = api_set_state,
    .plugin_state = api_plugin_state,
    .plugin_setting = api_plugin_setting,
    .plugin_setting_at = api_plugin_setting_at,
    .plugin_vfail = api_plugin_vfail,
    .plugin_fail = api_plugin_fail,
    .plugin = api_plugin,
    .payload = api_payload,
    .write = api_write,
    .fail = api_fail,
    .vfail = api_vfail,
    .log_bytes = api_log_bytes,
    .vlog = api_vlog,
    .progress = api_progress,
    .cancelled = api_cancelled,
    .cancel_fd = api_cancel_fd,
    .sleep = api_sleep,
    .id = api_id,
    .type = api_type,
    .attempt = api_attempt,
    .timeout_ms = api_timeout_ms,
    .kill_after_ms = api_kill_after_ms,
    .result_limit = api_result_limit,
    .setting = api_setting,
    .setting_at = api_setting_at,
    .setting_item = api_setting_item,
    .context = api_context,
    .context_at = api_context_at,
    .set_context = api_set_context,
    .submit = api_submit,
    .await_child = api_await,
    .child_id = api_child_id,
    .child_error = api_child_error,
    .set_isolation = api_set_isolation,
    .key = api_key,
    .set_retry_in = api_set_retry_in,
    .set_timed_out = api_set_timed_out,
    .set_exit_code = api_set_exit_code,
    .set_reason = api_set_reason,
    .complete = api_complete,
    .set_process = api_set_process,
    .set_usage = api_set_usage,
    .checkpoint = api_checkpoint,
    .recall = api_recall,
    .step = api_step,
    .step_sleep = api_step_sleep,
    .step_signal = api_step_signal,
    .step_map = api_step_map,
    .child_is_duplicate = api_child_is_duplicate,
};
