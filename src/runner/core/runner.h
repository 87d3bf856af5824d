/* A runner is one way to run a plugin's code. The rest of this folder is the same for all of them. */
#pragma once

#include "runner/core/call.h"
#include "runner/core/files.h"

struct host;
struct channel;

/* What the registry knows of the handler that a call goes to. */
struct destination {
    uint32_t handler;        /* its place in the version's list */
    uint64_t settings_stamp; /* equal stamps mean equal type settings; 0 promises nothing */
    int64_t memory_limit;
};

enum call_phase { CALL_POSTED, CALL_RUNNING, CALL_FINISHED };

/* Operations whose names end in _locked are called under plugin_lock, and must not block. */
struct runner {
    /* A program may be slow to start, so nothing waits for that, and its first host goes on to serve. */
    bool is_program;
    /* Of the runner's own structs, which begin with struct host and struct channel. They start zeroed. */
    size_t host_size, channel_size;
    const struct runner *in_daemon; /* for isolation `none` */

    /* On a helper thread: checks a plugin and copies it. ERROR_SYSTEM is worth another try. */
    bool (*copy)(const struct copy_request *, struct plugin_file *, GError **);
    /* On the loop. Leads to host_loaded, host_ended or host_start_failed. */
    void (*load)(struct host *);
    /* Asks a host that runs nothing to end in good order. */
    void (*unload_locked)(struct host *);
    /* The host has ended. May add to its `cause`, and may be NULL. */
    void (*release_locked)(struct host *);

    /* On the pool thread. Returns 0 or an errno; `close_locked` follows either way. */
    int (*open)(struct channel *);
    void (*close_locked)(struct channel *);
    /* On the pool thread. Calls call_begin, and returns only when the handler's code has stopped. */
    enum call_result (*run)(struct channel *, const struct destination *);

    /* The rest are for the loop, about a channel's call. */
    void (*stop_locked)(struct channel *);
    /* Kills the call alone. If this is NULL or returns false, its host is drained and killed. */
    bool (*kill_locked)(struct channel *);
    /* The forked worker that runs the call, or the process below which its command runs; else 0. */
    pid_t (*task_process_locked)(struct channel *);
    /* False if the handler has reported none. */
    bool (*progress_locked)(struct channel *, double *fraction);
    /* What the handler has logged and `run` has not yet passed to call_log_locked. May be NULL. */
    const char *(*pending_log_locked)(struct channel *, size_t *size);
    /* The host's process has ended: wakes `run`. If this call's handler crashed it, `crash` says how. */
    enum call_phase (*host_ended_locked)(struct channel *, char **crash);
};

/* call.c, for a runner's `run`. */
/* From now on the loop finds the call on its channel. Returns false if it was asked to stop before. */
bool call_begin(struct channel *channel);
enum call_result call_fail(struct plugin_call *call, enum call_result result, const char *format, ...)
    G_GNUC_PRINTF(3, 4);
/* Waits for the end of a dying host. If its handler never began, the call is posted again. */
enum call_result call_judge_host_end(struct channel *channel, enum call_phase phase);
/* Kills the host for what this call's handler did, and waits for its end. */
enum call_result call_fail_with_host(struct channel *channel, const char *cause);

/* output.c: what a handler says while it runs. For the call's own thread. */
void call_output_open(struct plugin_call *call);
/* Sets the call's log. */
void call_output_close(struct plugin_call *call);
/* Under the call's `output.lock`. */
void call_log_locked(struct plugin_call *call, const char *bytes, size_t size);
void call_log(struct plugin_call *call, const char *bytes, size_t size);
void call_set_reason(struct plugin_call *call, const char *bytes, size_t size);
/* Any thread. The caller frees it. */
char *call_read_reason(struct plugin_call *call);
/* With the handler's changes. */
const char *call_context(const struct plugin_call *call);
/* The errors for a result and a child's payload that are over their limits. */
enum call_result call_refuse_result(struct plugin_call *call);
bool call_check_child_payload(const struct plugin_call *call, size_t size, GError **error);

/* The most of a request's body that a runner has to keep: as much as a batch, or a result. */
static inline size_t call_body_max(const struct plugin_call *call)
{
    return (size_t)MAX(call->limits->result_bytes, 4 * call->limits->payload_bytes);
}

/* Ten years: far from any overflow when it is added to a clock. */
#define RETRY_IN_MAX_MS (INT64_C(3650) * 24 * 3600 * 1000)
