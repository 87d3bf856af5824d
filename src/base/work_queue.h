/* Helper threads for work that blocks. They start when needed, take no signals and never end. */
#pragma once

#include <pthread.h>

#include "base/loop.h"

/* A static object: `= WORK_QUEUE("taskd-name", 1)`. Work begins in the order in which it was added. */
struct work_queue {
    const char *thread_name;
    unsigned threads_max;
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t has_work, drained;
    GQueue waiting;
    unsigned threads;
    unsigned unfinished; /* waiting or running */
};

/* clang-format off */
#define WORK_QUEUE(name, max) {name, max, .lock = PTHREAD_MUTEX_INITIALIZER, \
    .has_work = PTHREAD_COND_INITIALIZER, .drained = PTHREAD_COND_INITIALIZER}
/* clang-format on */

/* Any thread. If the queue has no thread and the system gives none, the caller does the work. */
void work_queue_add(struct work_queue *queue, struct async_work *async);
/* Starts the first thread now, for work that must never fall to the caller. Gives 0 or an errno. */
int work_queue_start(struct work_queue *queue);
/* Blocks until all `work` has returned; a `done` may be still to come. False if the time ran out first. */
bool work_queue_drain(struct work_queue *queue, int64_t timeout_us /* -1: no limit */);
