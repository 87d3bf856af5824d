/* One run of a handler, wherever its plugin's isolation puts it. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "config/settings.h"
#include "executor/executor.h"
#include "model/record.h"
#include "runner/core/steps.h"
#include "runner/core/task_log.h"

enum call_result {
    CALL_SUCCEEDED,
    CALL_FAILED,      /* also its own crash, or an oversized result */
    CALL_GAVE_UP,     /* must not be retried */
    CALL_TIMED_OUT,   /* by the handler's own clock */
    CALL_KILLED,      /* by plugin_call_kill */
    CALL_INTERRUPTED, /* its host died for another reason than this task */
    CALL_NO_HANDLER,  /* nothing ran: no plugin offers the handler now */
    CALL_NO_HOST,     /* nothing ran: its host cannot be started now; `error` says why */
    CALL_SUSPENDED,   /* only from plugin_call_settle_steps: it waits in `steps.suspension` */
};

#define AWAIT_FOREVER INT64_MAX
#define ASKED_TO_STOP "the task has been asked to stop"

struct child_await {
    uint64_t id;
    int64_t wait_ms;
    bool seen; /* the wait ended with a look at the child, which was in `state` */
    enum task_state state;
};

struct call_usage {
    bool has_cpu;
    int64_t cpu_ms;
    int64_t peak_bytes; /* 0 if it is not known */
};

struct plugin_call {
    /* Zero the whole, then set these. All are borrowed until plugin_call_clear. */
    const struct type_settings *type_settings;
    const struct limit_settings *limits;
    const char *handler; /* interned */
    const char *type;
    const char *key;     /* or NULL */
    const char *context; /* lines of "name=value", or NULL */
    uint64_t id;
    uint32_t attempt;
    int64_t timeout_ms; /* for the handler to know; the caller enforces it */
    GBytes *payload;
    GBytes *earlier_log; /* what a resumed attempt has logged so far, or NULL */
    bool alone;          /* give it a host of its own */
    bool measures_cpu;   /* costs system calls, so the caller samples */

    /* These block the pool thread. `await_child` ends early, with an error, when the call is asked to stop.
     */
    uint64_t (*submit_child)(struct plugin_call *, const struct record *options, GError **); /* 0: refused */
    GBytes *(*await_child)(struct plugin_call *, struct child_await *, GError **); /* NULL: did not succeed */
    bool found_twin; /* `submit_child` sets it: the id is that of an earlier task with the same `unique` */
    /* If set, called on the pool thread just before the handler starts, once `plugin` is filled in. */
    void (*starting)(struct plugin_call *);
    /* If set, called on the loop when the call's host has died, so that `await_child` can end early. */
    void (*host_died)(struct plugin_call *);
    /* If set, is given the log as it is written. Otherwise that goes to the daemon's log, at DEBUG. */
    void (*follow_log)(const char *bytes, size_t size);
    struct call_steps steps;

    /* Set by plugin_call_run; the caller may steal the pointers. */
    char plugin[80]; /* "demo@3fa9c2" */
    GBytes *result;  /* NULL if it is empty */
    char *error;     /* UTF-8 */
    GBytes *log;     /* NULL if it is empty */
    int64_t cpu_us;  /* if `measures_cpu` */
    struct call_usage usage;
    int64_t retry_in_ms; /* the least wait before another attempt; 0 unless it failed or timed out */
    bool has_exit_code;
    int exit_code;
    bool complete; /* it succeeded, and vouches that no request to stop cut its work short */
    bool brief;    /* the handler took less time than waking a thread does */

    /* The rest is the runners'. */
    _Atomic unsigned requests;       /* WANTS_STOP, WANTS_KILL */
    struct host *awaited_host;       /* while that starts */
    struct channel *_Atomic channel; /* while it runs */
    bool expects_brief;
    bool post_again;   /* its handler never began, and another host may do better */
    bool has_progress; /* once it has run */
    double progress;
    struct {
        pthread_mutex_t lock; /* guards the next two; take it after plugin_lock */
        struct task_log log;
        char *reason;
        char *context;       /* once the handler has changed it */
        GString *debug_line; /* the unfinished one, if the log goes to the daemon's too */
    } output;
};

enum { WANTS_STOP = 1, WANTS_KILL = 2 };

/* Runs the handler for this pool thread, and returns only when its code has really stopped. */
enum call_result plugin_call_run(struct plugin_call *call, const struct worker *worker);
/* Turns what that returned into CALL_GAVE_UP if a step was misused, or CALL_SUSPENDED if one waits. */
enum call_result plugin_call_settle_steps(struct plugin_call *call, enum call_result result);
void plugin_call_clear(struct plugin_call *call);
/* A pool thread calls this last, so that its channels and its own hosts end with it. */
void plugin_thread_ends(void);

/* The loop's thread may call these at any time between zeroing and clearing, even before the run begins. */

/* Sets the flag that taskd_cancelled reads, and interrupts the handler's blocking calls. */
void plugin_call_stop(struct plugin_call *call);
/*
 * Kills its host, with all descendants: a shared one once the other tasks have left it, or after a minute.
 * False if it runs inside the daemon, where nothing can be killed.
 */
bool plugin_call_kill(struct plugin_call *call);
/* False if the handler has reported none. */
bool plugin_call_progress(struct plugin_call *call, double *fraction);
/* Why it is still running, or NULL. The caller frees it. */
char *plugin_call_reason(struct plugin_call *call);
/* The log so far, or NULL. */
GBytes *plugin_call_read_log(struct plugin_call *call);
