/* A word, perhaps in shared memory, at which one thread waits and others ring. A ring is never lost. */
#pragma once

#include <linux/futex.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

typedef _Atomic uint32_t bell;

/* Unlikely values: a word that a plugin has scribbled on then causes a needless wake-up, not a missed one. */
enum { BELL_QUIET = 0x51554945, BELL_SLEEPER = 0x534c4550, BELL_RUNG = 0x52554e47 };

static inline void futex_wake(_Atomic uint32_t *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE, INT32_MAX, NULL, NULL, 0);
}

/* `deadline` is on the monotonic clock, or NULL. */
static inline long futex_wait(_Atomic uint32_t *word, uint32_t value, const struct timespec *deadline)
{
    return syscall(SYS_futex, word, FUTEX_WAIT_BITSET, value, deadline, NULL, FUTEX_BITSET_MATCH_ANY);
}

static inline void bell_ring(bell *word)
{
    if (atomic_exchange(word, BELL_RUNG) != BELL_QUIET)
        futex_wake(word);
}

static inline void bell_wait(bell *word)
{
    uint32_t quiet = BELL_QUIET;
    if (atomic_compare_exchange_strong(word, &quiet, BELL_SLEEPER))
        while (atomic_load(word) == BELL_SLEEPER)
            futex_wait(word, BELL_SLEEPER, NULL);
    atomic_exchange(word, BELL_QUIET);
}

static inline int64_t bell_clock_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/*
 * For a ring that is expected within microseconds: offers the processor a few times before bell_wait sleeps.
 * The ringer then runs in the meantime, here or on another processor, and has nobody to wake. Others take the
 * offer too, and a busy stranger keeps the processor for a whole time slice. So what the offers lose beyond
 * an allowance is a debt, and once that has grown none is made for many times as long.
 */
static inline void bell_expect(bell *word)
{
    enum { PATIENCE_NS = 5000, ALLOWANCE_NS = 50000, DEBT_MOST_NS = 2000000, ABSTENTION = 16 };
    static _Thread_local int64_t next_offer_ns, debt_ns;
    int64_t began_ns = bell_clock_ns(), waited_ns = 0;
    if (began_ns < next_offer_ns)
        return;
    while (waited_ns < PATIENCE_NS && atomic_load(word) == BELL_QUIET) {
        sched_yield();
        waited_ns = bell_clock_ns() - began_ns;
    }
    debt_ns = debt_ns + waited_ns > ALLOWANCE_NS ? debt_ns + waited_ns - ALLOWANCE_NS : 0;
    if (debt_ns > DEBT_MOST_NS) {
        next_offer_ns = began_ns + debt_ns * ABSTENTION;
        debt_ns = 0;
    }
}
