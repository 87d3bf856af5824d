#pragma once

#include "base/base.h"

#include <pthread.h>
#include <signal.h>

/* For a thread that the daemon cannot start without. If the system refuses, says why and exits with 1. */
pthread_t thread_start_essential(void *(*main)(void *), void *argument);

/* It starts with `blocked` as its signal mask. A `stack_bytes` of 0 is the system's. Gives 0 or an errno. */
int thread_start_detached(void *(*main)(void *), void *argument, const sigset_t *blocked,
                          int64_t stack_bytes);
/* One wait. False if the deadline, on the steady clock, has passed; INT64_MAX never does. */
bool cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *lock, int64_t deadline_us);
