#include "task/cluster_chore.h"

#include <pthread.h>

#include "base/clock.h"
#include "base/log.h"

#define LOGGER "taskd.cluster"
#define RETRY_US 200000

static struct lane_thread {
    const char *name;
    pthread_t thread;
    pthread_cond_t wake;
    GQueue queue;
} lanes[LANE_COUNT] = {
    [LANE_LEASE] = {.name = "taskd-lease"},
    [LANE_WORK] = {.name = "taskd-claimer"},
    [LANE_NEWS] = {.name = "taskd-news"},
    [LANE_UPKEEP] = {.name = "taskd-upkeep"},
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the queues, and writes to `running` */
static bool running;
static struct chore *known;

static struct chore *await_chore(struct lane_thread *lane)
{
    pthread_mutex_lock(&lock);
    while (running && g_queue_is_empty(&lane->queue))
        pthread_cond_wait(&lane->wake, &lock);
    struct chore *chore = g_queue_pop_head(&lane->queue);
    pthread_mutex_unlock(&lock);
    return chore;
}

static void *serve_lane(void *argument)
{
    struct lane_thread *lane = argument;
    pthread_setname_np(pthread_self(), lane->name);
    for (struct chore *chore; (chore = await_chore(lane));) {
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
    chore->busy = chore->on_lane = true;
    pthread_mutex_lock(&lock);
    g_queue_push_tail(&lanes[chore->lane].queue, chore);
    pthread_mutex_unlock(&lock);
    pthread_cond_signal(&lanes[chore->lane].wake);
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
    if (!chore->on_lane)
        return;
    g_autoptr(GError) error = g_steal_pointer(&chore->error);
    if (error && !chore->failing && running)
        log_warn("cannot %s, and will keep trying: %s", chore->name, error->message);
    chore->failing = error != NULL;
    chore->busy = chore->on_lane = false;
    chore->wanted |= chore->failing;
    int64_t rest_us = error ? RETRY_US : MAX(chore->rest_us, chore->took_us * chore->rest_factor);
    chore->rests_until_us = clock_steady_us() + rest_us;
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
    for (struct lane_thread *lane = lanes; lane < lanes + LANE_COUNT; lane++) {
        pthread_cond_init(&lane->wake, NULL);
        INVARIANT(pthread_create(&lane->thread, NULL, serve_lane, lane) == 0);
    }
}

void chores_stop(void)
{
    pthread_mutex_lock(&lock);
    running = false;
    pthread_mutex_unlock(&lock);
    for (struct lane_thread *lane = lanes; lane < lanes + LANE_COUNT; lane++) {
        pthread_cond_signal(&lane->wake);
        pthread_join(lane->thread, NULL);
        pthread_cond_destroy(&lane->wake);
    }
    for (struct chore *chore = known; chore; chore = chore->next_known) {
        timer_stop(&chore->rested);
        timer_stop(&chore->alarm);
        g_clear_error(&chore->error);
        chore->on_lane = false;
    }
}
