/* Why a task is not running, and the words for it. */
#pragma once

#include "config/settings.h"

#define TYPE_IS_GONE "the configuration does not name it, and no plugin offers a handler of that name"

/* Nodes of different releases share the numbers, so new causes go at the end. */
/* clang-format off */
#define WAIT_CAUSES(X) \
    X(STORING) \
    X(PARENT) X(KEY)                          /* id */ \
    X(TIME) X(STALLED)                        /* at */ \
    X(TYPE) X(HANDLER)                        /* name */ \
    X(CONCURRENCY) X(RATE)                    /* name of the type, limit */ \
    X(PAUSED) X(ROOM) X(THREAD)               /* name of the executor */ \
    X(PAUSED_ROOM) X(EXECUTOR) X(NODE)        /* the same, only in a cluster */ \
    X(STOPPING) X(UNWRITABLE) X(STARTING) \
    X(KEY_HELD) X(TWIN)                       /* id */ \
    X(GROUP_CONCURRENCY) X(GROUP_RATE)        /* name of the type, limit */ \
    X(SLEEP)                                  /* name of the step, at */ \
    X(SIGNAL)                                 /* name of the signal, at or 0 */ \
    X(CHILDREN)                               /* name of the step, id of the batch */ \
    X(PARENT_END)                             /* id */
/* clang-format on */
#define AS_WAIT_CAUSE(name) WAIT_##name,
enum wait_cause { WAIT_CAUSES(AS_WAIT_CAUSE) };

struct wait_reason {
    enum wait_cause cause;
    uint64_t id;
    int64_t at;
    const char *name;
    struct rate_limit limit;
};

struct record;
/* For a record whose `suspended_in` is set, which it borrows. */
struct wait_reason wait_reason_of_suspension(const struct record *record);
char *wait_reason_text(const struct wait_reason *reason);
/* The task or batch that such a text says is waited for: a parent, a twin or the first of a key. Otherwise 0.
 */
uint64_t wait_reason_blocker(const char *text);
