#include "base/work_queue.h"

#include <signal.h>

#include "base/clock.h"
#include "base/thread.h"

static void call_done(struct message *message)
{
    struct async_work *async = CONTAINER_OF(message, struct async_work, back);
    if (async->pending)
        --*async->pending;
    async->done(async);
}

static void run(struct async_work *async)
{
    bool has_done = async->done;
    async->back.deliver = call_done;
    async->work(async);
    if (has_done)
        loop_post(&async->back);
}

static void *serve(void *argument)
{
    struct work_queue *queue = argument;
    pthread_setname_np(pthread_self(), queue->thread_name);
    pthread_mutex_lock(&queue->lock);
    for (;;) {
        struct async_work *async;
        while (!(async = g_queue_pop_head(&queue->waiting)))
            pthread_cond_wait(&queue->has_work, &queue->lock);
        pthread_mutex_unlock(&queue->lock);
        run(async);
        pthread_mutex_lock(&queue->lock);
        if (--queue->unfinished == 0)
            pthread_cond_broadcast(&queue->drained);
    }
    return NULL;
}

static int add_thread_locked(struct work_queue *queue)
{
    sigset_t all;
    sigfillset(&all);
    int failure = thread_start_detached(serve, queue, &all, 0);
    queue->threads += !failure;
    return failure;
}

int work_queue_start(struct work_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    int failure = queue->threads ? 0 : add_thread_locked(queue);
    pthread_mutex_unlock(&queue->lock);
    return failure;
}

void work_queue_add(struct work_queue *queue, struct async_work *async)
{
    pthread_mutex_lock(&queue->lock);
    if (queue->threads <= queue->unfinished && queue->threads < queue->threads_max)
        add_thread_locked(queue);
    bool has_thread = queue->threads;
    if (has_thread) {
        g_queue_push_tail(&queue->waiting, async);
        queue->unfinished++;
    }
    pthread_mutex_unlock(&queue->lock);
    if (has_thread)
        pthread_cond_signal(&queue->has_work);
    else
        run(async); /* a slow loop is better than a request that is never answered */
}

bool work_queue_drain(struct work_queue *queue, int64_t timeout_us)
{
    int64_t deadline_us = timeout_us < 0 ? INT64_MAX : clock_steady_us() + timeout_us;
    pthread_mutex_lock(&queue->lock);
    while (queue->unfinished && cond_wait_until(&queue->drained, &queue->lock, deadline_us))
        continue;
    bool is_drained = !queue->unfinished;
    pthread_mutex_unlock(&queue->lock);
    return is_drained;
}

void async_work_start(struct async_work *async, enum shared_queue queue)
{
    static struct work_queue queues[] = {
        [QUEUE_QUICK] = WORK_QUEUE("taskd-quick", 4),
        [QUEUE_SLOW] = WORK_QUEUE("taskd-slow", 2),
        [QUEUE_SPAWN] = WORK_QUEUE("taskd-spawn", 4),
    };
    work_queue_add(&queues[queue], async);
}
