/* Joins the files that implement `struct taskd_api`. */
#pragma once

#include "host/runtime/module.h"
#include "host/runtime/run.h"

extern const struct taskd_api runtime_api;

static inline struct module *module_of(taskd_plugin *plugin)
{
    return (struct module *)plugin;
}

static inline struct run *run_of(taskd_task *task)
{
    return (struct run *)task;
}

/* module.c */
int api_register(taskd_plugin *plugin, const char *name, taskd_handler handler);
void api_set_isolation(taskd_plugin *plugin, int isolation);
int api_plugin_vfail(taskd_plugin *plugin, const char *format, va_list arguments);

/* run.c */
int api_cancel_fd(taskd_task *task);

/* daemon_calls.c */
const char *api_setting(taskd_task *task, const char *name);
const char *api_setting_at(taskd_task *task, const char *prefix, size_t index, const char **name);
const char *api_setting_item(taskd_task *task, const char *name, size_t index);
const char *api_context(taskd_task *task, const char *name);
const char *api_context_at(taskd_task *task, size_t index, const char **name);
int api_set_context(taskd_task *task, const char *name, const char *value);
taskd_child *api_submit(taskd_task *task, const char *type, const void *payload, size_t size,
                        const taskd_options *options);
int api_await(taskd_task *task, taskd_child *child, const char **result, size_t *size);
const char *api_child_id(taskd_task *task, taskd_child *child);
int api_child_is_duplicate(taskd_task *task, taskd_child *child);
const char *api_child_error(taskd_task *task);
int api_checkpoint(taskd_task *task, const char *name, const void *value, size_t size);
int api_recall(taskd_task *task, const char *name, const char **value, size_t *size);
int api_step(taskd_task *task, const char *name, const char **value, size_t *size);
int api_step_sleep(taskd_task *task, const char *name, int64_t ms);
int api_step_signal(taskd_task *task, const char *name, int64_t timeout_ms, const char **value, size_t *size);
int api_step_map(taskd_task *task, const char *name, const char *type, const taskd_bytes *payloads,
                 size_t count, const taskd_options *options, const taskd_outcome **outcomes);

/* `arguments` may be NULL. Any thread of the handler. */
uint64_t run_call_daemon(struct run *run, enum slot_op op, const struct op_arguments *arguments);
/* A copy followed by a NUL, freed when the attempt ends. NULL, and the attempt fails, without memory. */
char *run_fetch(struct run *run, enum piece piece, size_t *size);
void run_free_kept(struct run *run);
