/* The executor's lock, and how its threads sleep and are woken. */
#include "executor/internal.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

enum event_state { EVENT_QUIET, EVENT_ASLEEP, EVENT_SIGNALLED };

#define BACKOFF_FIRST_SPINS 32
#define BACKOFF_LAST_SPINS 256

static void relax(void)
{
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#else
    atomic_signal_fence(memory_order_seq_cst);
#endif
}

/*
 * The lock is held for nanoseconds, so sleeping on it would cost far more than the wait. Staying away for a
 * while, rather than watching it, also lets the holder get through many jobs with the executor in its own
 * cache.
 */
void executor_lock(struct executor *executor)
{
    for (int spins = BACKOFF_FIRST_SPINS; spins <= BACKOFF_LAST_SPINS; spins *= 2) {
        if (pthread_mutex_trylock(&executor->lock) == 0)
            return;
        for (int spin = 0; spin < spins; spin++)
            relax();
    }
    pthread_mutex_lock(&executor->lock);
}

/* The sleeper may be gone by now, which is harmless: the kernel does not touch the word. */
static void futex_wake(atomic_uint *event)
{
    syscall(SYS_futex, event, FUTEX_WAKE_PRIVATE, 1);
}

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
    syscall(SYS_futex, &thread->event, FUTEX_WAIT_BITSET_PRIVATE, EVENT_ASLEEP,
            deadline_us ? &deadline : NULL, NULL, FUTEX_BITSET_MATCH_ANY);
    thread->event = EVENT_QUIET;
    executor_lock(thread->executor);
}
