#include "base/thread.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"

#define LOGGER "taskd.daemon"

pthread_t thread_start_essential(void *(*main)(void *), void *argument)
{
    pthread_t thread;
    int failure = pthread_create(&thread, NULL, main, argument);
    if (!failure)
        return thread;
    log_error("cannot start a thread: %s; raise the system's limit on threads (TasksMax=, ulimit -u)",
              g_strerror(failure));
    log_flush();
    _exit(EXIT_FAILURE);
}

int thread_start_detached(void *(*main)(void *), void *argument, const sigset_t *blocked, int64_t stack_bytes)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    if (stack_bytes > 0)
        pthread_attr_setstacksize(&attributes, (size_t)MAX(stack_bytes, PTHREAD_STACK_MIN));
    int failure = pthread_attr_setsigmask_np(&attributes, blocked)
                      ?: pthread_create(&(pthread_t){0}, &attributes, main, argument);
    pthread_attr_destroy(&attributes);
    return failure;
}

bool cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *lock, int64_t deadline_us)
{
    if (deadline_us == INT64_MAX)
        return pthread_cond_wait(cond, lock) == 0;
    struct timespec until = timespec_from_us(deadline_us);
    return pthread_cond_clockwait(cond, lock, CLOCK_MONOTONIC, &until) == 0;
}
