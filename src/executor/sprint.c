/*
 * Jobs that take less time than waking a thread go fastest on one worker. So while jobs are brief, one
 * worker, the sprinter, has the queue to itself and nobody is woken for it. An idle worker, the watchdog,
 * checks every millisecond that the sprinter is getting on; if it has met a long job, the sprint is over and
 * the others join in.
 */
#include "executor/internal.h"

#include "base/clock.h"

#define WATCHDOG_US 1000
/* A job that is not brief takes back the credit of this many. One now and then was merely preempted. */
#define LONG_JOB_PENALTY 8
#define BRIEF_ENOUGH 16
#define BRIEFNESS_MAX 32

bool sprint_gives_way(struct pool_thread *thread)
{
    struct executor *executor = thread->executor;
    executor->briefness =
        CLAMP(executor->briefness + (thread->worker.brief ? 1 : -LONG_JOB_PENALTY), 0, BRIEFNESS_MAX);
    bool was_sprinting = executor->sprinter;
    if (executor->briefness < BRIEF_ENOUGH)
        executor->sprinter = NULL;
    else if (!executor->sprinter)
        executor->sprinter = thread;
    if (was_sprinting && !executor->sprinter)
        workers_wake_one(executor);
    return executor->sprinter && executor->sprinter != thread;
}

void sprint_take_up(struct pool_thread *thread)
{
    if (thread->executor->briefness >= BRIEF_ENOUGH)
        thread->executor->sprinter = thread;
}

bool sprint_keep_watch(struct pool_thread *thread)
{
    struct executor *executor = thread->executor;
    if (executor->watchdog || !executor->sprinter || !has_ready_jobs(executor))
        return false;

    /* Last among the idle, so that it is not the one to be woken. It stays on between bursts. */
    executor->watchdog = thread;
    g_queue_unlink(&executor->threads[ROLE_IDLE], &thread->link);
    g_queue_push_tail_link(&executor->threads[ROLE_IDLE], &thread->link);
    uint64_t completed;
    int64_t until_us;
    do {
        completed = executor->completed;
        until_us = clock_steady_us() + WATCHDOG_US;
        thread_sleep(thread, until_us);
    } while (executor->watchdog == thread && executor->waking != thread && executor->completed != completed);

    if (executor->watchdog != thread)
        return true;
    executor->watchdog = NULL;
    if (executor->sprinter && executor->completed == completed && clock_steady_us() >= until_us) {
        executor->sprinter = NULL;
        executor->briefness = 0;
    }
    return true;
}
