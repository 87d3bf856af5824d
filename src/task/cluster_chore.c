#include "task/cluster_chore.h"

#include <pthread.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"

#define LOGGER "taskd.cluster"
#define RETRY_US 200000

static struct runner {
    const char *name;
    pthread_t thread;
    pthread_cond_t wake;
    GQueue queue;
} runners[CHORES_COUNT] = {
    [CHORES_LEASE] = {.name = "taskd-lease"},
    [CHORES_WORK] = {.name = "taskd-claimer"},
    [CHORES_NEWS] = {.name = "taskd-news"},
    [CHORES_UPKEEP] = {.name = "taskd-upkeep"},
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the queues, and writes to `running` */
static bool running;
static struct chore *known;

static struct chore *await_chore(struct runner *runner)
{
    pthread_mutex_lock(&lock);
    while (running && g_queue_is_empty(&runner->queue))
        pthread_cond_wait(&runner->wake, &lock);
    struct chore *chore = g_queue_pop_head(&runner->queue);
    pthread_mutex_unlock(&lock);
    return chore;
}

static void *serve(void *argument)
{
    struct runner *runner = argument;
    pthread_setname_np(pthread_self(), runner->name);
    for (struct chore *chore; (chore = await_chore(runner));) {
        int64_t began = clock_steady_us();
        chore->work(&chore->error);
        chore->took_us = clock_steady_us() - began;
        loop_post(&chore->back);
    }
    return NULL;
}

static void start(struct message *message)
{
    struct chore *chore = CONTAINER_OF(message, struct chore, start);
    if (!running || chore->busy || !chore->wanted)
        return;
    int64_t rest_us = chore->rests_until_us - clock_steady_us();
    if (rest_us > 0) {
        chore->busy = true;
        timer_start(&chore->rested, rest_us);
        return;
    }
    chore->wanted = false;
    if (chore->prepare && !chore->prepare())
        return;
    chore->busy = chore->under_way = true;
    pthread_mutex_lock(&lock);
    g_queue_push_tail(&runners[chore->thread].queue, chore);
    pthread_mutex_unlock(&lock);
    pthread_cond_signal(&runners[chore->thread].wake);
}

static void end_rest(struct timer *timer)
{
    struct chore *chore = CONTAINER_OF(timer, struct chore, rested);
    chore->busy = false;
    start(&chore->start);
}

static void come_back(struct message *message)
{
    struct chore *chore = CONTAINER_OF(message, struct chore, back);
    if (!chore->under_way)
        return;
    g_autoptr(GError) error = g_steal_pointer(&chore->error);
    if (error && !chore->failing && running)
        log_warn("cannot %s, and will keep trying: %s", chore->name, error->message);
    chore->failing = error != NULL;
    chore->busy = chore->under_way = false;
    chore->wanted |= chore->failing;
    int64_t rest_us = error ? RETRY_US : MAX(chore->rest_us, chore->took_us * chore->rest_factor);
    chore->rests_until_us = clock_steady_us() + rest_us;
    if (chore->done)
        chore->done(!error);
    if (chore->wanted && running)
        loop_later(&chore->start);
}

static void ring(struct timer *timer)
{
    chore_request(CONTAINER_OF(timer, struct chore, alarm));
}

static void get_to_know(struct chore *chore)
{
    if (chore->start.deliver)
        return;
    chore->start.deliver = start;
    chore->back.deliver = come_back;
    chore->rested.fire = end_rest;
    chore->alarm.fire = ring;
    chore->next_known = known;
    known = chore;
}

void chore_request(struct chore *chore)
{
    if (!running)
        return;
    get_to_know(chore);
    chore->wanted = true;
    if (!chore->busy)
        loop_later(&chore->start);
}

void chore_request_after(struct chore *chore, int64_t delay_ms)
{
    if (!running)
        return;
    get_to_know(chore);
    if (delay_ms < 0)
        timer_stop(&chore->alarm);
    else
        timer_start(&chore->alarm, delay_ms * 1000);
}

void chores_start(void)
{
    running = true;
    for (struct runner *runner = runners; runner < runners + CHORES_COUNT; runner++) {
        pthread_cond_init(&runner->wake, NULL);
        runner->thread = thread_start_essential(serve, runner);
    }
}

void chores_stop(void)
{
    pthread_mutex_lock(&lock);
    running = false;
    pthread_mutex_unlock(&lock);
    for (struct runner *runner = runners; runner < runners + CHORES_COUNT; runner++) {
        pthread_cond_signal(&runner->wake);
        pthread_join(runner->thread, NULL);
        pthread_cond_destroy(&runner->wake);
    }
    for (struct chore *chore = known; chore; chore = chore->next_known) {
        timer_stop(&chore->rested);
        timer_stop(&chore->alarm);
        g_clear_error(&chore->error);
        chore->under_way = false;
    }
}
