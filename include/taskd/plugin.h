/*
 * The interface between taskd and its plugins, for C and C++. There is nothing to link:
 *
 *     cc -shared -fPIC $(pkg-config --cflags taskd) shout.c -o shout.so
 *
 * A handler runs on many threads at once. Use a task only on the thread that it was given to; other threads
 * may call taskd_cancelled, taskd_progress and the log functions until the handler returns. Whatever a task
 * hands out stays valid until then, and needs no freeing.
 *
 * Other languages need only the binary interface: export the two functions that TASKD_PLUGIN defines, and
 * call through `struct taskd_api`, to which the first word of every task and plugin points. It only ever
 * grows.
 */
#ifndef TASKD_PLUGIN_H
#define TASKD_PLUGIN_H

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* taskd loads plugins built for its own version or an earlier one. */
#define TASKD_INTERFACE_VERSION 2

/* What a handler returns. Any other value counts as TASKD_FAILED, as does a suspension that no step gave. */
enum { TASKD_OK = 0, TASKD_FAILED = 1, TASKD_GAVE_UP = 2, TASKD_SUSPENDED = 3 };

/* For taskd_step_signal. */
#define TASKD_FOREVER INT64_MAX

/* For taskd_set_isolation: a process for each pool thread, or one that all tasks share. */
enum { TASKD_ISOLATION_WORKER = 1, TASKD_ISOLATION_PLUGIN = 2 };

typedef struct taskd_task {
    const struct taskd_api *api;
} taskd_task;

typedef struct taskd_plugin {
    const struct taskd_api *api;
} taskd_plugin;

typedef struct taskd_child taskd_child;

typedef int (*taskd_handler)(taskd_task *task);
typedef void (*taskd_after_hook)(taskd_task *task, int status);
typedef void (*taskd_stop_hook)(taskd_plugin *plugin);

/* For `on_conflict`: what becomes of an unfinished task with the same `unique`. */
enum { TASKD_CONFLICT_KEEP = 0, TASKD_CONFLICT_REPLACE = 1 };

/* For `run_if`: how the tasks in `after` must have ended. */
enum { TASKD_IF_SUCCEEDED = 0, TASKD_IF_ENDED = 1, TASKD_IF_FAILED = 2 };

/* Start from TASKD_OPTIONS_INIT. A field left at zero takes its default. */
typedef struct taskd_options {
    uint32_t size; /* of this struct, so that it can grow */
    int32_t priority;
    const char *executor;
    const char *key;
    int64_t delay_ms;
    int64_t timeout_ms;
    /* Release 0.1 ignores the rest. */
    const char *group;
    const char *unique; /* if a task has it already, taskd_submit gives that one, which is no child of this */
    int64_t expires_ms; /* from now */
    int32_t on_conflict;
    int32_t run_if;
    const char *after; /* up to 1000 ids, separated by commas */
    int32_t gather;    /* if not 0, the payload is a line of JSON for each of them */
} taskd_options;

/* clang-format off */
#define TASKD_OPTIONS_INIT {sizeof(taskd_options), 0, NULL, NULL, 0, 0, NULL, NULL, 0, 0, 0, NULL, 0}
/* clang-format on */

typedef struct taskd_bytes {
    const void *bytes;
    size_t size;
} taskd_bytes;

/* How a child of taskd_step_map has ended. */
typedef struct taskd_outcome {
    const char *id;
    const char *state;  /* "SUCCEEDED", "FAILED" and so on */
    const char *result; /* or else its error; followed by a NUL */
    size_t size;
    int succeeded;
} taskd_outcome;

/* The functions below say what each of these does. */
struct taskd_api {
    int (*register_handler)(taskd_plugin *, const char *name, taskd_handler);
    void (*on_before)(taskd_plugin *, taskd_handler);
    void (*on_after)(taskd_plugin *, taskd_after_hook);
    void (*on_stop)(taskd_plugin *, taskd_stop_hook);
    void (*set_state)(taskd_plugin *, void *state);
    void *(*plugin_state)(taskd_plugin *);
    const char *(*plugin_setting)(taskd_plugin *, const char *name);
    const char *(*plugin_setting_at)(taskd_plugin *, const char *prefix, size_t index, const char **name);
    int (*plugin_vfail)(taskd_plugin *, const char *format, va_list);
    int (*plugin_fail)(taskd_plugin *, const char *message);

    taskd_plugin *(*plugin)(taskd_task *);
    const char *(*payload)(taskd_task *, size_t *size);
    int (*write)(taskd_task *, const void *bytes, size_t size);
    int (*fail)(taskd_task *, int status, const char *message);
    int (*vfail)(taskd_task *, int status, const char *format, va_list);
    void (*log_bytes)(taskd_task *, const void *bytes, size_t size);
    void (*vlog)(taskd_task *, const char *format, va_list);
    void (*progress)(taskd_task *, double fraction);

    int (*cancelled)(taskd_task *);
    int (*cancel_fd)(taskd_task *);
    int (*sleep)(taskd_task *, int64_t ms);

    const char *(*id)(taskd_task *);
    const char *(*type)(taskd_task *);
    uint32_t (*attempt)(taskd_task *);
    int64_t (*timeout_ms)(taskd_task *);
    int64_t (*kill_after_ms)(taskd_task *);
    size_t (*result_limit)(taskd_task *);

    const char *(*setting)(taskd_task *, const char *name);
    const char *(*setting_at)(taskd_task *, const char *prefix, size_t index, const char **name);
    const char *(*setting_item)(taskd_task *, const char *name, size_t index);
    const char *(*context)(taskd_task *, const char *name);
    const char *(*context_at)(taskd_task *, size_t index, const char **name);
    int (*set_context)(taskd_task *, const char *name, const char *value);

    taskd_child *(*submit)(taskd_task *, const char *type, const void *payload, size_t size,
                           const taskd_options *);
    int (*await_child)(taskd_task *, taskd_child *, const char **result, size_t *size);
    const char *(*child_id)(taskd_task *, taskd_child *);
    const char *(*child_error)(taskd_task *);

    /* Since version 2. */
    void (*set_isolation)(taskd_plugin *, int isolation);
    const char *(*key)(taskd_task *);
    void (*set_retry_in)(taskd_task *, int64_t ms);
    void (*set_timed_out)(taskd_task *);
    void (*set_exit_code)(taskd_task *, int code);
    void (*set_reason)(taskd_task *, const char *text);
    int (*complete)(taskd_task *);
    void (*set_process)(taskd_task *, int pid);
    void (*set_usage)(taskd_task *, int64_t cpu_ms, int64_t peak_bytes);
    int (*checkpoint)(taskd_task *, const char *name, const void *value, size_t size);
    int (*recall)(taskd_task *, const char *name, const char **value, size_t *size);
    int (*step)(taskd_task *, const char *name, const char **value, size_t *size);
    int (*step_sleep)(taskd_task *, const char *name, int64_t ms);
    int (*step_signal)(taskd_task *, const char *name, int64_t timeout_ms, const char **value, size_t *size);
    int (*step_map)(taskd_task *, const char *name, const char *type, const taskd_bytes *payloads,
                    size_t count, const taskd_options *, const taskd_outcome **outcomes);
    int (*child_is_duplicate)(taskd_task *, taskd_child *);
};

#define TASKD_EXPORT __attribute__((visibility("default")))
#define TASKD_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

TASKD_EXPORT uint32_t taskd_plugin_version(void);
TASKD_EXPORT int taskd_plugin_start(taskd_plugin *plugin);

/* Opens the function that starts the plugin. It runs once in each process that loads the plugin. */
#define TASKD_PLUGIN(plugin)            \
    uint32_t taskd_plugin_version(void) \
    {                                   \
        return TASKD_INTERFACE_VERSION; \
    }                                   \
    int taskd_plugin_start(taskd_plugin *plugin) /* NOLINT(bugprone-macro-parentheses) */

/* Starting */

/* A name has up to 64 letters, digits, '.', '_' and '-'. A bad or repeated one fails the load. */
static inline int taskd_register(taskd_plugin *plugin, const char *name, taskd_handler handler)
{
    return plugin->api->register_handler(plugin, name, handler);
}

/*
 * The isolation to use unless the configuration names one. Ask for TASKD_ISOLATION_PLUGIN if handlers share
 * globals, or starting is dear; a crash then interrupts the plugin's other running tasks too.
 */
static inline void taskd_set_isolation(taskd_plugin *plugin, int isolation)
{
    plugin->api->set_isolation(plugin, isolation);
}

/* Runs before each handler, on its thread. Anything but TASKD_OK ends the attempt with that status. */
static inline void taskd_on_before(taskd_plugin *plugin, taskd_handler hook)
{
    plugin->api->on_before(plugin, hook);
}

/* Runs after each handler, however it returned, and after a `before` hook that refused. */
static inline void taskd_on_after(taskd_plugin *plugin, taskd_after_hook hook)
{
    plugin->api->on_after(plugin, hook);
}

/* Runs once, after the last task, when the plugin is replaced or removed or taskd stops. */
static inline void taskd_on_stop(taskd_plugin *plugin, taskd_stop_hook hook)
{
    plugin->api->on_stop(plugin, hook);
}

static inline void taskd_set_state(taskd_plugin *plugin, void *state)
{
    plugin->api->set_state(plugin, state);
}

static inline void *taskd_plugin_state(taskd_plugin *plugin)
{
    return plugin->api->plugin_state(plugin);
}

/* taskd.plugins.<plugin>.settings.<name>, or NULL. Valid until the plugin has stopped. */
static inline const char *taskd_plugin_setting(taskd_plugin *plugin, const char *name)
{
    return plugin->api->plugin_setting(plugin, name);
}

/* Like taskd_setting_at. */
static inline const char *taskd_plugin_setting_at(taskd_plugin *plugin, const char *prefix, size_t index,
                                                  const char **name)
{
    return plugin->api->plugin_setting_at(plugin, prefix, index, name);
}

/* Says why the plugin cannot start. Return what it returns. */
TASKD_PRINTF(2) static inline int taskd_plugin_fail(taskd_plugin *plugin, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int status = plugin->api->plugin_vfail(plugin, format, arguments);
    va_end(arguments);
    return status;
}

/* Input and output */

/* Never NULL, and followed by a NUL that `size` does not count. `size` may be NULL. */
static inline const char *taskd_payload(taskd_task *task, size_t *size)
{
    return task->api->payload(task, size);
}

/* Appends to the result. Past taskd_result_limit it returns TASKD_FAILED, and the attempt will fail. */
static inline int taskd_write(taskd_task *task, const void *bytes, size_t size)
{
    return task->api->write(task, bytes, size);
}

static inline size_t taskd_result_limit(taskd_task *task)
{
    return task->api->result_limit(task);
}

/* Sets the error of an attempt that may be retried. Return what it returns. */
TASKD_PRINTF(2) static inline int taskd_fail(taskd_task *task, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int status = task->api->vfail(task, TASKD_FAILED, format, arguments);
    va_end(arguments);
    return status;
}

/* The same for a failure that no retry can mend. */
TASKD_PRINTF(2) static inline int taskd_give_up(taskd_task *task, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int status = task->api->vfail(task, TASKD_GAVE_UP, format, arguments);
    va_end(arguments);
    return status;
}

/* Either of those, by `status`, for callers that cannot pass variable arguments. */
static inline int taskd_fail_with(taskd_task *task, int status, const char *message)
{
    return task->api->fail(task, status, message);
}

/* If this attempt fails and the task has another, that one waits at least `ms`. */
static inline void taskd_set_retry_in(taskd_task *task, int64_t ms)
{
    task->api->set_retry_in(task, ms);
}

/* taskd_set_retry_in and taskd_fail in one. Return what it returns. */
TASKD_PRINTF(3) static inline int taskd_retry_in(taskd_task *task, int64_t ms, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    task->api->set_retry_in(task, ms);
    int status = task->api->vfail(task, TASKD_FAILED, format, arguments);
    va_end(arguments);
    return status;
}

/* If this attempt fails, it counts as TIMED_OUT: the handler has a time limit of its own, and met it. */
static inline void taskd_set_timed_out(taskd_task *task)
{
    task->api->set_timed_out(task);
}

/* taskd_set_timed_out and taskd_fail in one. Return what it returns. */
TASKD_PRINTF(2) static inline int taskd_timed_out(taskd_task *task, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    task->api->set_timed_out(task);
    int status = task->api->vfail(task, TASKD_FAILED, format, arguments);
    va_end(arguments);
    return status;
}

/* The attempt's `exitCode`, for a handler that runs a program. */
static inline void taskd_set_exit_code(taskd_task *task, int code)
{
    task->api->set_exit_code(task, code);
}

/* Has `max-memory` count and kill the descendants of that process, and not the host. Any thread may call it.
 */
static inline void taskd_set_process(taskd_task *task, int pid)
{
    task->api->set_process(task, pid);
}

/* The attempt's `cpuMs` and `peakMemoryBytes` (0 if unknown), for a handler that runs a program. */
static inline void taskd_set_usage(taskd_task *task, int64_t cpu_ms, int64_t peak_bytes)
{
    task->api->set_usage(task, cpu_ms, peak_bytes);
}

/* Says what the task is waiting for, as the `reason` of its record while it runs. NULL takes that back. */
static inline void taskd_set_reason(taskd_task *task, const char *text)
{
    task->api->set_reason(task, text);
}

/* Adds a line to the task's log. A log that grows too long keeps its start and its end. */
TASKD_PRINTF(2) static inline void taskd_log(taskd_task *task, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    task->api->vlog(task, format, arguments);
    va_end(arguments);
}

/* Adds exactly these bytes to the log. */
static inline void taskd_log_bytes(taskd_task *task, const void *bytes, size_t size)
{
    task->api->log_bytes(task, bytes, size);
}

/* From 0 to 1. Cheap enough for an inner loop. */
static inline void taskd_progress(taskd_task *task, double fraction)
{
    task->api->progress(task, fraction);
}

/* Stopping */

/*
 * Not 0 once a cancel, a time-out or a shutdown has asked the task to stop. Blocking calls on its thread then
 * end with EINTR, and it has taskd_kill_after_ms to return.
 */
static inline int taskd_cancelled(taskd_task *task)
{
    return task->api->cancelled(task);
}

/*
 * Return this in place of TASKD_OK when the work is known to be whole. A plain TASKD_OK after a shutdown has
 * asked the task to stop counts as an interruption, since the signal may have cut the work short.
 */
static inline int taskd_complete(taskd_task *task)
{
    return task->api->complete(task);
}

/* For poll: readable once the task is asked to stop. Do not read or close it. -1, with errno, on failure. */
static inline int taskd_cancel_fd(taskd_task *task)
{
    return task->api->cancel_fd(task);
}

/* TASKD_OK after the whole time; TASKD_FAILED as soon as the task is asked to stop. */
static inline int taskd_sleep(taskd_task *task, int64_t ms)
{
    return task->api->sleep(task, ms);
}

/* The limit for this attempt; 0 if there is none. */
static inline int64_t taskd_timeout_ms(taskd_task *task)
{
    return task->api->timeout_ms(task);
}

static inline int64_t taskd_kill_after_ms(taskd_task *task)
{
    return task->api->kill_after_ms(task);
}

/* About the task */

static inline const char *taskd_id(taskd_task *task)
{
    return task->api->id(task);
}

static inline const char *taskd_type(taskd_task *task)
{
    return task->api->type(task);
}

/* The key that it was submitted with, or NULL. */
static inline const char *taskd_key(taskd_task *task)
{
    return task->api->key(task);
}

/* 1 for the first. */
static inline uint32_t taskd_attempt(taskd_task *task)
{
    return task->api->attempt(task);
}

/* What the plugin gave to taskd_set_state. */
static inline void *taskd_state(taskd_task *task)
{
    return task->api->plugin_state(task->api->plugin(task));
}

/*
 * taskd.tasks.<type>.settings.<name>, or NULL. Failing an exact match, case, '-' and '_' are ignored, so
 * "payload-as" also finds payloadAs.
 */
static inline const char *taskd_setting(taskd_task *task, const char *name)
{
    return task->api->setting(task, name);
}

/* Item `index` of the list `name`, or NULL past its end. A single value counts as a list of one. */
static inline const char *taskd_setting_item(taskd_task *task, const char *name, size_t index)
{
    return task->api->setting_item(task, name, index);
}

/*
 * Goes through the settings whose names begin with `prefix` ("env.", or "" for all), in the order written.
 * Returns the value, or NULL past the end, and sets `name` to the rest of the name, spelt as written.
 */
static inline const char *taskd_setting_at(taskd_task *task, const char *prefix, size_t index,
                                           const char **name)
{
    return task->api->setting_at(task, prefix, index, name);
}

/*
 * A field of the context that follows the task from its request, or NULL. Names are matched like those of
 * settings, and "tenant" also finds the header X-Context-Tenant.
 */
static inline const char *taskd_context(taskd_task *task, const char *name)
{
    return task->api->context(task, name);
}

/* Goes through the context: the value of field `index`, or NULL past the end. */
static inline const char *taskd_context_at(taskd_task *task, size_t index, const char **name)
{
    return task->api->context_at(task, index, name);
}

/*
 * Adds or replaces a field for the rest of this attempt, and for the children that it submits from now on.
 * TASKD_FAILED if the name is empty or has '=', if either has a control character, or if the context is full.
 */
static inline int taskd_set_context(taskd_task *task, const char *name, const char *value)
{
    return task->api->set_context(task, name, value);
}

/* Child tasks */

/* NULL if it was refused; taskd_child_error says why. `options` may be NULL. */
static inline taskd_child *taskd_submit(taskd_task *task, const char *type, const void *payload, size_t size,
                                        const taskd_options *options)
{
    return task->api->submit(task, type, payload, size, options);
}

/*
 * Waits for the child to be final, and lends its place in the pool meanwhile. TASKD_OK gives the result,
 * followed by a NUL. Otherwise the child did not succeed or this task was asked to stop, and `result` is the
 * text of taskd_child_error. `result` and `size` may be NULL.
 */
static inline int taskd_await(taskd_task *task, taskd_child *child, const char **result, size_t *size)
{
    return task->api->await_child(task, child, result, size);
}

static inline const char *taskd_child_id(taskd_task *task, taskd_child *child)
{
    return task->api->child_id(task, child);
}

/* Not 0 if nothing was submitted, and `child` stands for an earlier task with the same `unique`. */
static inline int taskd_child_is_duplicate(taskd_task *task, taskd_child *child)
{
    return task->api->child_is_duplicate(task, child);
}

/* Why the last taskd_submit or taskd_await that failed did so; "" if none has. */
static inline const char *taskd_child_error(taskd_task *task)
{
    return task->api->child_error(task);
}

/*
 * Durable steps
 *
 * If one of these gives anything but TASKD_OK, clean up and return that; the attempt's error is already set.
 *
 *   TASKD_SUSPENDED  The task has to wait. It holds no thread meanwhile, and then runs again from the top.
 *   TASKD_GAVE_UP    A bad or repeated name, or a limit. The task fails for good.
 *   TASKD_FAILED     Nothing was stored, for a cause that may pass.
 *
 * The first two hold whatever the handler returns. A name is 1 to 200 bytes of UTF-8. A value that they hand
 * out is followed by a NUL, and `value` and `size` may be NULL.
 */

/* Stores the value for later attempts, in place of any earlier one of that name. It returns once flushed. */
static inline int taskd_checkpoint(taskd_task *task, const char *name, const void *value, size_t size)
{
    return task->api->checkpoint(task, name, value, size);
}

/* What this attempt or an earlier one has stored under that name. `value` becomes NULL if there is none. */
static inline int taskd_recall(taskd_task *task, const char *name, const char **value, size_t *size)
{
    return task->api->recall(task, name, value, size);
}

/*
 * Begins a step: taskd_recall, but a run may use the name only once, here or in the next three. If there is
 * no value, do the work and end the step with taskd_checkpoint.
 */
static inline int taskd_step(taskd_task *task, const char *name, const char **value, size_t *size)
{
    return task->api->step(task, name, value, size);
}

/* Suspends the task until `ms` have passed since it first asked. */
static inline int taskd_step_sleep(taskd_task *task, const char *name, int64_t ms)
{
    return task->api->step_sleep(task, name, ms);
}

/*
 * Suspends the task until it is sent the signal of that name. `value` becomes NULL if that has not come
 * `timeout_ms` after it first asked, which may be TASKD_FOREVER.
 */
static inline int taskd_step_signal(taskd_task *task, const char *name, int64_t timeout_ms,
                                    const char **value, size_t *size)
{
    return task->api->step_signal(task, name, timeout_ms, value, size);
}

/*
 * Makes a child for each payload, once, and suspends the task until all have ended. TASKD_OK then gives
 * `count` outcomes in the same order, however they ended. `options` and `outcomes` may be NULL.
 */
static inline int taskd_step_map(taskd_task *task, const char *name, const char *type,
                                 const taskd_bytes *payloads, size_t count, const taskd_options *options,
                                 const taskd_outcome **outcomes)
{
    return task->api->step_map(task, name, type, payloads, count, options, outcomes);
}

#ifdef __cplusplus
}
#endif

#endif
