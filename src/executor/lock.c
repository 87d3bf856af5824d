/* The executor's lock, and how its threads sleep and are woken. */
#include "executor/internal.h"

#include "base/clock.h"
#include "base/futex_event.h"

enum event_state { EVENT_QUIET, EVENT_ASLEEP, EVENT_SIGNALLED };

void executor_lock(struct executor *executor)
{
    pthread_mutex_lock(&executor->lock);
}

/* The sleeper may be gone by the time it is woken, which is harmless: the kernel does not touch the word. */
static void unlock_and_wake(struct executor *executor)
{
    atomic_uint *event = g_steal_pointer(&executor->event_to_wake);
    pthread_mutex_unlock(&executor->lock);
    if (event)
        futex_wake(event);
}

static bool has_drained(const struct executor *executor)
{
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        if (count_of(executor, role) > 0)
            return false;
    }
    return !has_waiting_jobs(executor);
}

static void terminate(struct executor *executor)
{
    executor->state = EXECUTOR_TIDYING;
    unlock_and_wake(executor);
    if (executor->hooks.terminated)
        executor->hooks.terminated(executor->hooks.context);
    executor_lock(executor);
    executor->state = EXECUTOR_TERMINATED;
    pthread_cond_broadcast(&executor->terminated);
}

void executor_unlock(struct executor *executor)
{
    if (G_UNLIKELY(executor->state == EXECUTOR_SHUTDOWN) && has_drained(executor))
        terminate(executor);
    unlock_and_wake(executor);
}

void thread_signal(struct pool_thread *thread)
{
    struct executor *executor = thread->executor;
    if (atomic_exchange(&thread->event, EVENT_SIGNALLED) != EVENT_ASLEEP)
        return;
    if (executor->event_to_wake)
        futex_wake(executor->event_to_wake);
    executor->event_to_wake = &thread->event;
}

void thread_sleep(struct pool_thread *thread, int64_t deadline_us)
{
    struct timespec deadline = timespec_from_us(deadline_us);
    thread->event = EVENT_ASLEEP;
    executor_unlock(thread->executor);
    futex_wait(&thread->event, EVENT_ASLEEP, deadline_us ? &deadline : NULL);
    thread->event = EVENT_QUIET;
    executor_lock(thread->executor);
}
