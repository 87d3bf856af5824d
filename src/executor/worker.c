/* The life of one thread, and how workers share a stream of brief jobs. */
#include "base/clock.h"
#include "executor/internal.h"

#define SPARE_LINGER_US 1000000
#define CLAIMED_RECHECK_US 50000

/*
 * Jobs that take less time than waking a thread go fastest on one worker. So while jobs are brief, one
 * worker, the sprinter, has the queue to itself and nobody is woken for it. An idle worker, the watchdog,
 * checks every millisecond that the sprinter is getting on; if it has met a long job, the sprint is over and
 * the others join in.
 */
#define WATCHDOG_US 1000
/* A job that is not brief takes back the credit of this many. One now and then was merely preempted. */
#define LONG_JOB_PENALTY 8
#define BRIEF_ENOUGH 16
#define BRIEFNESS_MAX 32

static bool sprint_gives_way(struct pool_thread *thread)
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

static void sprint_take_up(struct pool_thread *thread)
{
    if (thread->executor->briefness >= BRIEF_ENOUGH)
        thread->executor->sprinter = thread;
}

static bool sprint_keep_watch(struct pool_thread *thread)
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

/* When a thread without a job may leave, or 0 for never. */
static int64_t leaving_time_us(struct pool_thread *thread)
{
    const struct executor *executor = thread->executor;
    const struct executor_options *options = &executor->options;
    bool expendable = options->core_timeout || pool_size(executor) > options->core_size;
    if (thread->role != ROLE_SPARE && !(thread->role == ROLE_IDLE && expendable)) {
        thread->idle_since_us = 0;
        return 0;
    }
    if (thread->idle_since_us == 0)
        thread->idle_since_us = clock_steady_us();
    return thread->idle_since_us +
           (thread->role == ROLE_SPARE ? SPARE_LINGER_US : options->keep_alive_ms * 1000);
}

static void sleep_or_leave(struct pool_thread *thread)
{
    struct executor *executor = thread->executor;
    int64_t deadline_us = leaving_time_us(thread);
    if (deadline_us == 0 || clock_steady_us() < deadline_us)
        thread_sleep(thread, deadline_us);
    else if (thread->role == ROLE_IDLE && !executor->paused && queue_load(executor) >= 0)
        thread_sleep(thread,
                     clock_steady_us() + CLAIMED_RECHECK_US); /* a reserved job counts on this worker */
    else
        worker_set_role(thread, ROLE_RETIRED);
}

/* NULL once the thread is retired. */
static struct job *wait_for_job(struct pool_thread *thread)
{
    struct executor *executor = thread->executor;
    executor_lock(executor);
    while (!thread->job && thread->role != ROLE_RETIRED) {
        if (executor->waking == thread)
            executor->waking = NULL;
        bool is_idle = thread->role == ROLE_IDLE;
        if (is_idle && !executor->sprinter && worker_assign_next(thread)) {
            sprint_take_up(thread);
            workers_balance(executor);
        } else if (!is_idle || !sprint_keep_watch(thread)) {
            sleep_or_leave(thread);
        }
    }
    struct job *job = thread->job;
    executor_unlock(executor);
    return job;
}

/* Returns the next job, if there is one to be had without waiting. */
static struct job *finish_job(struct pool_thread *thread)
{
    struct executor *executor = thread->executor;
    executor_lock(executor);
    thread->job = NULL;
    executor->completed += thread->role != ROLE_OUTSIDE;

    if (thread->role != ROLE_ACTIVE) {
        worker_set_role(thread, ROLE_RETIRED);
        workers_balance(executor);
    } else if (count_of(executor, ROLE_REJOINING) > 0 || worker_must_leave(thread) ||
               sprint_gives_way(thread) || !worker_assign_next(thread)) {
        worker_go_idle(thread);
        workers_balance(executor);
    } else if (executor->deferred.length > 0 || executor->state != EXECUTOR_RUNNING) {
        workers_balance(executor);
    }
    struct job *next = thread->job;
    executor_unlock(executor);
    return next;
}

void *worker_main(void *pool_thread)
{
    struct pool_thread *thread = pool_thread;
    struct executor *executor = thread->executor;
    struct worker *worker = &thread->worker;
    const struct executor_hooks hooks = executor->hooks;
    thread_become(worker);

    struct job *job = wait_for_job(thread);
    while (job) {
        hooks.run(hooks.context, worker, job);
        struct job *next = finish_job(thread);
        worker->goes_on = next;
        if (hooks.after)
            hooks.after(hooks.context, worker, job);
        job = next ? next : wait_for_job(thread);
    }

    if (hooks.thread_ends)
        hooks.thread_ends(hooks.context, worker);
    executor_lock(executor);
    g_queue_unlink(&executor->threads[ROLE_RETIRED], &thread->link);
    g_free(thread);
    executor_unlock(executor);
    return NULL;
}

void executor_step_aside(struct executor *executor, struct worker *worker)
{
    struct pool_thread *thread = CONTAINER_OF(worker, struct pool_thread, worker);
    executor_lock(executor);
    if (thread->role == ROLE_ACTIVE) {
        worker_set_role(thread, ROLE_ASIDE);
        if (count_of(executor, ROLE_REJOINING) == 0)
            workers_add(executor, 1);
        workers_balance(executor);
    }
    executor_unlock(executor);
}

void executor_rejoin(struct executor *executor, struct worker *worker)
{
    struct pool_thread *thread = CONTAINER_OF(worker, struct pool_thread, worker);
    executor_lock(executor);
    if (thread->role == ROLE_ASIDE) {
        worker_set_role(thread, ROLE_REJOINING);
        workers_balance(executor);
    }
    while (thread->role == ROLE_REJOINING)
        thread_sleep(thread, 0);
    executor_unlock(executor);
}
