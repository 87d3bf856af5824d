/*
 * One list holds all jobs in the order in which they will run. A tree marks where each priority ends, except
 * the lowest, so a queue of equals never touches the tree or allocates.
 */
#include "executor/job_queue.h"

_Static_assert(sizeof(struct job) <= 24, "a queue may hold millions of jobs");

static int compare_priorities(const void *left, const void *right)
{
    return COMPARE(GPOINTER_TO_INT(left), GPOINTER_TO_INT(right));
}

static void *level_key(int32_t priority)
{
    return GINT_TO_POINTER(priority); // NOLINT(performance-no-int-to-ptr)
}

static void mark_level_end(struct job_queue *queue, struct job *job)
{
    if (!queue->level_ends)
        queue->level_ends = g_tree_new(compare_priorities);
    g_tree_insert(queue->level_ends, level_key(job->priority), job);
}

/* The last job of this priority or a higher one, or NULL. */
static struct job *last_at_least(const struct job_queue *queue, int64_t priority)
{
    if (!queue->head || queue->head->priority < priority)
        return NULL;
    if (queue->tail->priority >= priority)
        return queue->tail;
    return g_tree_node_value(g_tree_lower_bound(queue->level_ends, level_key((int32_t)priority)));
}

static void insert_after(struct job_queue *queue, struct job *previous, struct job *job)
{
    struct job *next = previous ? previous->next : queue->head;
    job->previous = previous;
    job->next = next;
    *(previous ? &previous->next : &queue->head) = job;
    *(next ? &next->previous : &queue->tail) = job;
    queue->length++;
    queue->evictable += job->evictable;

    if (next && next->priority != job->priority)
        mark_level_end(queue, job);
    else if (!next && previous && previous->priority != job->priority)
        mark_level_end(queue, previous);
}

void job_queue_push(struct job_queue *queue, struct job *job)
{
    insert_after(queue, last_at_least(queue, job->priority), job);
}

void job_queue_push_front(struct job_queue *queue, struct job *job)
{
    insert_after(queue, last_at_least(queue, (int64_t)job->priority + 1), job);
}

struct job *job_queue_pop(struct job_queue *queue)
{
    struct job *job = queue->head;
    if (job)
        job_queue_remove(queue, job);
    return job;
}

struct job *job_queue_victim(const struct job_queue *queue)
{
    if (queue->evictable == 0)
        return NULL;
    struct job *newest = queue->tail;
    while (!newest->evictable)
        newest = newest->previous;
    if (queue->evictable == 1)
        return newest;

    struct job *above = last_at_least(queue, (int64_t)newest->priority + 1);
    struct job *oldest = above ? above->next : queue->head;
    while (!oldest->evictable)
        oldest = oldest->next;
    return oldest;
}

void job_queue_remove(struct job_queue *queue, struct job *job)
{
    struct job *previous = job->previous;
    struct job *next = job->next;
    *(previous ? &previous->next : &queue->head) = next;
    *(next ? &next->previous : &queue->tail) = previous;
    queue->length--;
    queue->evictable -= job->evictable;

    bool first_of_level = !previous || previous->priority != job->priority;
    if (next && next->priority != job->priority) {
        if (first_of_level)
            g_tree_remove(queue->level_ends, level_key(job->priority));
        else
            mark_level_end(queue, previous);
    } else if (!next && previous && first_of_level) {
        g_tree_remove(queue->level_ends, level_key(previous->priority));
    }
}

void job_queue_clear(struct job_queue *queue)
{
    INVARIANT(queue->length == 0);
    g_clear_pointer(&queue->level_ends, g_tree_destroy);
}
