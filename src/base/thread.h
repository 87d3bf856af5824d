#pragma once

#include <pthread.h>

/* For a thread that the daemon cannot start without. If the system refuses, says why and exits with 1. */
pthread_t thread_start_essential(void *(*main)(void *), void *argument);
