/* Notices that an awaited child cannot end, because what it waits for leads back to the task that awaits it.
 */
#pragma once

#include "base/loop.h"
#include "task/core/request.h"

/* Embed it, zeroed. */
struct deadlock_watch {
    const struct record *awaiter;
    uint64_t child;
    void (*found)(struct deadlock_watch *, GError *); /* takes over the error */

    struct timer timer;
    struct task_request request;
    int64_t interval_us;
    uint64_t blocker; /* what the child itself waits for */
    unsigned hops;
};

/* Set the first three members. */
void deadlock_watch_start(struct deadlock_watch *watch);
/* Also for one that was never started. */
void deadlock_watch_stop(struct deadlock_watch *watch);
