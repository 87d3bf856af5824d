/* A type at run time. It lasts as long as the daemon, since tasks can outlive its settings and plugin. */
#pragma once

#include "config/settings.h"
#include "task/core/task.h"

/* What many tasks have in common, kept once. */
struct task_class {
    struct task_type *type;
    const char *executor;
    const char *owner;
    size_t tasks;
    size_t in_stage[2][STAGE_COUNT]; /* by whether they are durable */
    struct task_class *next;
};

struct task_type {
    const char *name;
    const struct type_settings *settings; /* pool threads get this and `handler` from task_type_acquire */
    const char *handler;
    bool known;   /* here: configured, or the name of a handler */
    bool offered; /* a plugin offers its handler */
    struct task_class *classes;
    uint64_t ended[STATE_COUNT]; /* by final state, since the start */

    struct job_queue retained[2]; /* memory.c's: its final memory-only tasks, by whether they succeeded */

    /* The local queue's. */
    struct job_queue without_handler;
    struct type_limits *limits;

    /* The cluster's. */
    const char *remote_executor; /* the one that a node has published for it, or NULL */
    uint64_t remote_without_handler;
};

void task_types_follow_settings(void);
/* Adds the types and handlers that are new. Returns whether a type with tasks has lost its handler. */
bool task_types_follow_plugins(void);
/* struct task_type: every one that can be submitted, or has had tasks since the start. */
const GPtrArray *task_types_all(void);

/* For a name from the configuration or the store. */
struct task_type *task_type_get(const char *name);
/* For a name from a request. */
struct task_type *task_type_find(const char *name, GError **error);
/* Where its tasks go unless they say otherwise. */
const char *task_type_executor(const struct task_type *type);
/* How many tasks wait for it although it is not known. */
uint64_t task_type_stranded(const struct task_type *type);
struct task_class *task_class_get(struct task_type *type, const char *executor, const char *owner);
/* Any thread. `settings` lasts as long as the returned reference. */
const struct settings *task_type_acquire(struct task_type *type, const struct type_settings **settings,
                                         const char **handler);

/* Names in the configuration that lead to no handler. They are no error, since a plugin may still come. */
/* Warns of each that was not so at the last call. */
void typos_warn_soon(void);
