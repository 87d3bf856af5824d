/*
 * While a newcomer would do nothing but join the end of the queue, it can do so without the lock: it goes on
 * a stack that a worker moves over whole once the queue has run out. Producers and workers then share one
 * word for many jobs, not the whole executor for each. Whoever else takes the lock first closes the inbox and
 * empties it, and so finds every job where it belongs.
 */
#include "executor/internal.h"

/* The bottom of the stack. NULL means closed. */
static struct job open_and_empty;

bool inbox_take_in(struct executor *executor, struct job *job)
{
    job->expedited = false;
    job->place = PLACE_QUEUED;
    job->next = job->priority == 0 ? atomic_load_explicit(&executor->inbox, memory_order_relaxed) : NULL;
    for (struct job *newest = job->next; newest; job->next = newest)
        if (atomic_compare_exchange_weak(&executor->inbox, &newest, job))
            return true;
    return false;
}

void inbox_open_if_settled(struct executor *executor)
{
    const struct executor_options *options = &executor->options;
    bool wakes_nobody = count_of(executor, ROLE_IDLE) == 0 || (executor->sprinter && executor->lookout);
    int full_size = options->growth == GROWTH_THREADS_FIRST ? options->max_size : base_size(executor);
    executor->inbox_open = executor->state == EXECUTOR_RUNNING && options->queue_capacity == INT32_MAX &&
                           wakes_nobody && pool_size(executor) >= full_size;
    if (executor->inbox_open)
        executor->inbox = &open_and_empty;
}

static void move_over(struct executor *executor, struct job *left_behind)
{
    struct job *newest = atomic_exchange(&executor->inbox, left_behind), *oldest = NULL;
    for (struct job *job = newest, *older; job != &open_and_empty; job = older) {
        older = job->next;
        job->next = oldest;
        oldest = job;
    }
    for (struct job *job = oldest, *newer; job; job = newer) {
        newer = job->next;
        job_queue_push(&executor->queue, job);
    }
}

void inbox_top_up(struct executor *executor)
{
    const struct job *head = executor->queue.head;
    if (executor->inbox_open && (!head || head->priority < 0))
        move_over(executor, &open_and_empty);
}

void inbox_close(struct executor *executor)
{
    if (executor->inbox_open)
        move_over(executor, NULL);
    executor->inbox_open = false;
}
