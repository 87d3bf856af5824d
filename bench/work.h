/* A handler's work. It goes by the thread's CPU time, so that a thread which is preempted does no less. */
#pragma once

#include <stdint.h>
#include <time.h>

static inline int64_t thread_cpu_ns(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return used.tv_sec * INT64_C(1000000000) + used.tv_nsec;
}

static inline void work_for(int64_t us)
{
    for (int64_t end_ns = thread_cpu_ns() + us * 1000; thread_cpu_ns() < end_ns;)
        continue;
}
