/*
 * A child may stand in its key behind a task that runs after the child's parent. That is harmless until the
 * parent awaits it, and the circle may close later or pass through other tasks. So a long wait is checked now
 * and then, by following each task's reason to the next task.
 */
#include "task/service/deadlock.h"

#include "base/error.h"
#include "base/id.h"
#include "model/wait_reason.h"
#include "task/query/lookup.h"

#define FIRST_CHECK_US 1000000
#define INTERVAL_MAX_US 60000000
#define HOPS_MAX 64

static GHashTable *long_waits; /* struct deadlock_watch, by its awaiter's id */

/* 0 if it waits for no task or batch, as far as this daemon knows. */
static uint64_t blocker_of(const struct record *record)
{
    const struct deadlock_watch *watch = g_hash_table_lookup(long_waits, &record->id);
    if (watch)
        return watch->child;
    if (record->state != STATE_WAITING || !record->reason)
        return 0;
    return record->suspended_in && record->suspended_kind == STEP_MAP ? record->suspended_batch
                                                                      : wait_reason_blocker(record->reason);
}

static void report(struct deadlock_watch *watch)
{
    char child[ID_TEXT_SIZE], blocker[ID_TEXT_SIZE];
    watch->found(watch,
                 g_error_new(TASKD_ERROR, ERROR_INVALID,
                             "deadlock: task %s waits for %s, which cannot end before this task; do not "
                             "await it, or give it another key or unique value",
                             id_format(watch->child, child), id_format(watch->blocker, blocker)));
}

static void follow(struct task_request *request, const struct task_reply *reply)
{
    struct deadlock_watch *watch = CONTAINER_OF(request, struct deadlock_watch, request);
    uint64_t next = reply->record ? blocker_of(reply->record) : 0;
    watch->blocker = watch->blocker ?: next;
    if (!next || ++watch->hops > HOPS_MAX) {
        watch->interval_us = MIN(2 * watch->interval_us, INTERVAL_MAX_US);
        timer_start(&watch->timer, watch->interval_us);
    } else if (next == watch->awaiter->id || next == watch->awaiter->batch) {
        report(watch);
    } else {
        lookup(next, SUBJECT_TASK, request);
    }
}

static void check(struct timer *timer)
{
    struct deadlock_watch *watch = CONTAINER_OF(timer, struct deadlock_watch, timer);
    long_waits = long_waits ?: g_hash_table_new(g_int64_hash, g_int64_equal);
    g_hash_table_replace(long_waits, (void *)&watch->awaiter->id, watch);
    watch->blocker = watch->hops = 0;
    watch->request = (struct task_request){.replied = follow};
    lookup(watch->child, SUBJECT_TASK, &watch->request);
}

void deadlock_watch_start(struct deadlock_watch *watch)
{
    watch->timer.fire = check;
    watch->interval_us = FIRST_CHECK_US;
    timer_start(&watch->timer, watch->interval_us);
}

void deadlock_watch_stop(struct deadlock_watch *watch)
{
    timer_stop(&watch->timer);
    task_request_abandon(&watch->request);
    if (watch->request.replied)
        g_hash_table_remove(long_waits, &watch->awaiter->id);
}
