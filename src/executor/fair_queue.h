/* A job queue in which the groups of a type take turns among its jobs of equal priority. Not locked. */
#pragma once

#include "executor/job_queue.h"

struct lane_key {
    const void *type;
    const void *group;
    int32_t priority;
};

/* One group's jobs of one priority in one queue. The members are fair_queue.c's. */
struct lane {
    struct lane_key key;
    struct rotation *rotation;
    GList link;
    struct job_queue jobs;
    const struct fair_queue *_Atomic user; /* of a group's own lane; NULL for any other */
};

/* The answers must not change while a job is queued. */
struct job_grouping {
    const void *(*type_of)(const struct job *);
    const void *(*group_of)(const struct job *); /* NULL counts as one more group */
    bool (*is_older)(const struct job *, const struct job *than);
    /* The group's own lane, at first zeroed. The first queue to need one uses it, and allocates none. */
    struct lane *(*lane_of)(const void *group);
};

/* Zero it, and set `grouping` unless no job has a group. */
struct fair_queue {
    size_t length;
    struct job_queue order;
    const struct job_grouping *grouping;
    size_t rotation_count;
    GHashTable *rotations;
    GHashTable *lanes;
};

void fair_queue_push(struct fair_queue *queue, struct job *job);
/* Ahead of the others of its priority, whatever its group. */
void fair_queue_push_front(struct fair_queue *queue, struct job *job);
struct job *fair_queue_pop(struct fair_queue *queue);
void fair_queue_remove(struct fair_queue *queue, struct job *job);
/* Moves the jobs that `wanted` picks (NULL: all) to `removed`, in the order in which they would have run. */
void fair_queue_remove_if(struct fair_queue *queue, bool (*wanted)(struct job *), GPtrArray *removed);
/* Of the evictable jobs, the oldest one of the lowest priority; it stays in the queue. */
struct job *fair_queue_victim(const struct fair_queue *queue);
/* Fills in up to `max` jobs that are likely to be popped next, and returns how many. */
size_t fair_queue_preview(const struct fair_queue *queue, struct job **jobs, size_t max);
/* Frees what an empty queue still holds. */
void fair_queue_clear(struct fair_queue *queue);

/* Of the next job. The queue is not empty. */
static inline int32_t fair_queue_priority(const struct fair_queue *queue)
{
    return queue->order.head->priority;
}
