/* The daemon's side of a slot: it posts a call, answers the handler's questions and gathers the outcome. */
#pragma once

#include "host/runtime/run.h"
#include "plugin/call.h"
#include "plugin/task_log.h"

struct dialogue {
    struct slot *slot;
    struct run *run; /* if the handler runs in this process */
    /* If set, is given the log as it is written. Otherwise that goes to the daemon's log, at DEBUG. */
    void (*follow_log)(const char *bytes, size_t size);
    pthread_mutex_t log_lock; /* guards `now.log`, `now.reason` and the emptying of the slot's log */

    struct {
        struct plugin_call *call;
        struct task_log log;
        char *reason;
        bool debugs;
        GString *unfinished_line;
        GString *result;
        GString *upload;
        bool upload_overflowed;
        char *context; /* once the handler has changed it */
        GBytes *settings;
        GBytes *reply;
        GArray *children; /* their ids */
        size_t bytes_moved;
    } now;
};

/* What the caller knows of the plugin that a call goes to. */
struct destination {
    uint32_t handler;
    uint64_t settings_stamp;
    int64_t memory_limit;
};

/* `fd` is a file of a slot's size to share, or -1. False, with errno, if it cannot be mapped. */
bool dialogue_open(struct dialogue *dialogue, int fd);
/* Has the calling thread run the handlers itself. */
void dialogue_run_here(struct dialogue *dialogue, struct module *module);
void dialogue_close(struct dialogue *dialogue);

void dialogue_post(struct dialogue *dialogue, struct plugin_call *call,
                   const struct destination *destination);
/* False if the question is not one that a sound host could put. */
bool dialogue_answer(struct dialogue *dialogue, uint32_t ask);
/* After ASK_DONE: sets what the handler left in the call. False if the slot holds garbage. */
bool dialogue_read_outcome(struct dialogue *dialogue, enum call_result *result);
/* What the handler's crash left, or NULL if it did not crash. */
char *dialogue_read_crash(const struct dialogue *dialogue);
/* Sets the call's log, however the attempt ended. */
void dialogue_keep_log(struct dialogue *dialogue);
/* Lets go of the call. It does not touch the slot. */
void dialogue_clear(struct dialogue *dialogue);

/* Any thread, between the post and the clearing. */
GBytes *dialogue_read_log(struct dialogue *dialogue);
char *dialogue_read_reason(struct dialogue *dialogue);
bool dialogue_read_progress(const struct dialogue *dialogue, double *fraction);

/* Of struct setting, as `struct pairs`. */
GBytes *settings_as_pairs(const GArray *settings);

/* The call's context, with the handler's changes. */
const char *dialogue_context(const struct dialogue *dialogue);
/* Parts of dialogue_answer. */
bool dialogue_take_upload(struct dialogue *dialogue, uint64_t size);
bool dialogue_submit_child(struct dialogue *dialogue, const struct question *question);
bool dialogue_await_child(struct dialogue *dialogue, uint64_t number);
