/* Why a task is not running, and the words for it. */
#pragma once

#include "config/settings.h"

#define TYPE_IS_GONE "the configuration does not name it, and no plugin offers a handler of that name"

enum wait_cause {
    WAIT_STORING,
    WAIT_PARENT,      /* id */
    WAIT_TIME,        /* at */
    WAIT_STALLED,     /* at */
    WAIT_KEY,         /* id */
    WAIT_TYPE,        /* name */
    WAIT_HANDLER,     /* name */
    WAIT_CONCURRENCY, /* name of the type, limit.count */
    WAIT_RATE,        /* name of the type, limit */
    WAIT_STOPPING,
    WAIT_UNWRITABLE,
    WAIT_PAUSED, /* this and the next two: name of the executor */
    WAIT_ROOM,
    WAIT_THREAD,
    WAIT_STARTING,
};

struct wait_reason {
    enum wait_cause cause;
    uint64_t id;
    int64_t at;
    const char *name;
    struct rate_limit limit;
};

char *wait_reason_text(const struct wait_reason *reason);
