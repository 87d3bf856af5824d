#include "base/thread.h"

#include <stdlib.h>
#include <unistd.h>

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
