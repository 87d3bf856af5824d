/* A type at run time. It lasts as long as the daemon, since tasks can outlive its settings and plugin. */
#pragma once

#include "base/loop.h"
#include "config/settings.h"
#include "task/task.h"

#define TYPE_IS_GONE "the configuration does not name it, and no plugin offers a handler of that name"

/* What many tasks have in common, kept once. */
struct lane {
    struct kind *kind;
    const char *executor;
    const char *owner;
    size_t tasks;
    struct lane *next;
};

/* limits.c's. */
struct limits {
    int concurrency;
    struct rate_limit rate;
    int places;     /* tasks in a pool */
    int unstarted;  /* those of them whose start is not in `starts` yet */
    GArray *starts; /* int64_t steady µs, rising; those before `first_start` have left the window */
    unsigned first_start;
    unsigned next_note;
    struct job_queue held;
    GQueue returning; /* struct message: parents that want their place back */
    struct timer timer;
    struct message reopen;
};

struct kind {
    const char *name;
    const struct type_settings *type; /* pool threads get this and `handler` from kind_acquire */
    const char *handler;
    bool known;   /* can be submitted */
    bool offered; /* a plugin offers its handler */
    struct lane *lanes;
    struct job_queue without_plugin;
    struct limits limits;
    GTree *lines; /* keys.c's */
    uint64_t ended[STATE_COUNT];
};

void kinds_follow_settings(void);
/* Applies new limits and the handlers on offer, and moves on the tasks that this frees. */
void kinds_update(void);
void kinds_close(void);

/* For a name from the configuration or the store. */
struct kind *kind_get(const char *name);
/* For a name from a request. */
struct kind *kind_find(const char *name, GError **error);
/* Where its tasks go unless they say otherwise. */
const char *kind_executor(const struct kind *kind);
struct lane *kind_lane(struct kind *kind, const char *executor, const char *owner);
/* Any thread. `type` lasts as long as the returned reference. */
const struct settings *kind_acquire(struct kind *kind, const struct type_settings **type,
                                    const char **handler);
