/* Jobs by priority, first in, first out among equals. Intrusive; not locked. */
#pragma once

#include "base/base.h"

/* Embedded in whatever is to run. Zero it, then set `priority` and `evictable`. */
struct job {
    struct job *next;
    struct job *previous;
    int32_t priority;
    bool evictable; /* discard-oldest may drop it */
    uint8_t place;  /* the executor's, under its lock */
};

/* Zero it to start. It must not move while it holds jobs. */
struct job_queue {
    size_t length;
};

void job_queue_push(struct job_queue *queue, struct job *job);
/* Ahead of the others of its priority. */
void job_queue_push_front(struct job_queue *queue, struct job *job);
struct job *job_queue_peek(const struct job_queue *queue);
struct job *job_queue_pop(struct job_queue *queue);
void job_queue_remove(struct job_queue *queue, struct job *job);
/* Frees what an empty queue still holds. */
void job_queue_clear(struct job_queue *queue);
