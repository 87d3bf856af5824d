/* A word, perhaps in shared memory, that one thread waits on and others signal. No signal is lost. */
#pragma once

#include <linux/futex.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

typedef _Atomic uint32_t futex_event;

/* Unlikely values: a word that a plugin has scribbled on then causes a needless wake-up, not a missed one. */
enum { FUTEX_EVENT_CLEAR = 0x51554945, FUTEX_EVENT_AWAITED = 0x534c4550, FUTEX_EVENT_SET = 0x52554e47 };

static inline void futex_wake(_Atomic uint32_t *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE, INT32_MAX, NULL, NULL, 0);
}

/* `deadline` is on the monotonic clock, or NULL. */
static inline long futex_wait(_Atomic uint32_t *word, uint32_t value, const struct timespec *deadline)
{
    return syscall(SYS_futex, word, FUTEX_WAIT_BITSET, value, deadline, NULL, FUTEX_BITSET_MATCH_ANY);
}

static inline void futex_event_signal(futex_event *word)
{
    if (atomic_exchange(word, FUTEX_EVENT_SET) != FUTEX_EVENT_CLEAR)
        futex_wake(word);
}

static inline void futex_event_wait(futex_event *word)
{
    uint32_t quiet = FUTEX_EVENT_CLEAR;
    if (atomic_compare_exchange_strong(word, &quiet, FUTEX_EVENT_AWAITED))
        while (atomic_load(word) == FUTEX_EVENT_AWAITED)
            futex_wait(word, FUTEX_EVENT_AWAITED, NULL);
    atomic_exchange(word, FUTEX_EVENT_CLEAR);
}

static inline int64_t monotonic_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/*
 * For a signal that is expected within microseconds: yields a few times before futex_event_wait sleeps, so
 * that the signaller has nobody to wake. An unrelated busy thread may take the processor for a whole time
 * slice instead. Time lost beyond an allowance is added up, and past a limit yielding pauses for much longer.
 */
static inline void futex_event_yield(futex_event *word)
{
    enum { YIELD_NS = 5000, ALLOWANCE_NS = 50000, LOST_MAX_NS = 2000000, PAUSE_FACTOR = 16 };
    static _Thread_local int64_t next_yield_ns, lost_ns;
    int64_t began_ns = monotonic_ns(), waited_ns = 0;
    if (began_ns < next_yield_ns)
        return;
    while (waited_ns < YIELD_NS && atomic_load(word) == FUTEX_EVENT_CLEAR) {
        sched_yield();
        waited_ns = monotonic_ns() - began_ns;
    }
    lost_ns = lost_ns + waited_ns > ALLOWANCE_NS ? lost_ns + waited_ns - ALLOWANCE_NS : 0;
    if (lost_ns > LOST_MAX_NS) {
        next_yield_ns = began_ns + lost_ns * PAUSE_FACTOR;
        lost_ns = 0;
    }
}
