/* Jobs by priority, first in, first out among equals. Intrusive; not locked. */
#pragma once

#include "base/base.h"

/* Embed it, zeroed, and set `priority` and `evictable`, which must not change while it is queued. */
struct job {
    union {
        struct job *next;
        struct pool_thread *thread; /* the executor's, while the job holds a thread and is in no queue */
    };
    struct job *previous;
    int32_t priority;
    bool evictable;   /* discard-oldest may drop it */
    uint8_t place;    /* the executor's, under its lock */
    bool expedited;   /* likewise */
    uint8_t position; /* fair_queue.c's */
};

/* Zero it to start. It must not move while it holds jobs. */
struct job_queue {
    size_t length;
    size_t evictable;
    struct job *head;
    struct job *tail;
    GTree *level_ends; /* priority -> its last job, for every priority but the tail's */
};

void job_queue_push(struct job_queue *queue, struct job *job);
/* Ahead of the others of its priority. */
void job_queue_push_front(struct job_queue *queue, struct job *job);
struct job *job_queue_pop(struct job_queue *queue);
/* Of the evictable jobs, the oldest one of the lowest priority; it stays in the queue. */
struct job *job_queue_victim(const struct job_queue *queue);
void job_queue_remove(struct job_queue *queue, struct job *job);
/* Frees what an empty queue still holds. */
void job_queue_clear(struct job_queue *queue);
