#include "task/cluster/db_job.h"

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
} runners[DB_THREAD_COUNT] = {
    [DB_THREAD_LEASE] = {.name = "taskd-lease"},
    [DB_THREAD_WORK] = {.name = "taskd-claimer"},
    [DB_THREAD_NEWS] = {.name = "taskd-news"},
    [DB_THREAD_UPKEEP] = {.name = "taskd-upkeep"},
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the queues, and writes to `running` */
static bool running;
static struct db_job *known;

static struct db_job *await_chore(struct runner *runner)
{
    pthread_mutex_lock(&lock);
    while (running && g_queue_is_empty(&runner->queue))
        pthread_cond_wait(&runner->wake, &lock);
    struct db_job *job = g_queue_pop_head(&runner->queue);
    pthread_mutex_unlock(&lock);
    return job;
}

static void *serve(void *argument)
{
    struct runner *runner = argument;
    pthread_setname_np(pthread_self(), runner->name);
    for (struct db_job *job; (job = await_chore(runner));) {
        int64_t began = clock_steady_us();
        job->work(&job->error);
        job->took_us = clock_steady_us() - began;
        loop_post(&job->back);
    }
    return NULL;
}

static void start(struct message *message)
{
    struct db_job *job = CONTAINER_OF(message, struct db_job, start);
    if (!running || job->busy || !job->wanted)
        return;
    int64_t rest_us = job->rests_until_us - clock_steady_us();
    if (rest_us > 0) {
        job->busy = true;
        timer_start(&job->rested, rest_us);
        return;
    }
    job->wanted = false;
    if (job->prepare && !job->prepare())
        return;
    job->busy = job->under_way = true;
    pthread_mutex_lock(&lock);
    g_queue_push_tail(&runners[job->thread].queue, job);
    pthread_mutex_unlock(&lock);
    pthread_cond_signal(&runners[job->thread].wake);
}

static void end_rest(struct timer *timer)
{
    struct db_job *job = CONTAINER_OF(timer, struct db_job, rested);
    job->busy = false;
    start(&job->start);
}

static void come_back(struct message *message)
{
    struct db_job *job = CONTAINER_OF(message, struct db_job, back);
    if (!job->under_way)
        return;
    g_autoptr(GError) error = g_steal_pointer(&job->error);
    if (error && !job->failing && running)
        log_warn("cannot %s, and will keep trying: %s", job->name, error->message);
    job->failing = error != NULL;
    job->busy = job->under_way = false;
    job->wanted |= job->failing;
    int64_t rest_us = error ? RETRY_US : MAX(job->rest_us, job->took_us * job->rest_factor);
    job->rests_until_us = clock_steady_us() + rest_us;
    if (job->done)
        job->done(!error);
    if (job->wanted && running)
        loop_later(&job->start);
}

static void on_alarm(struct timer *timer)
{
    db_job_request(CONTAINER_OF(timer, struct db_job, alarm));
}

static void get_to_know(struct db_job *job)
{
    if (job->start.deliver)
        return;
    job->start.deliver = start;
    job->back.deliver = come_back;
    job->rested.fire = end_rest;
    job->alarm.fire = on_alarm;
    job->next_known = known;
    known = job;
}

void db_job_request(struct db_job *job)
{
    if (!running)
        return;
    get_to_know(job);
    job->wanted = true;
    if (!job->busy)
        loop_later(&job->start);
}

void db_job_request_after(struct db_job *job, int64_t delay_ms)
{
    if (!running)
        return;
    get_to_know(job);
    if (delay_ms < 0)
        timer_stop(&job->alarm);
    else
        timer_start(&job->alarm, delay_ms * 1000);
}

void db_jobs_start(void)
{
    running = true;
    for (struct runner *runner = runners; runner < runners + DB_THREAD_COUNT; runner++) {
        pthread_cond_init(&runner->wake, NULL);
        runner->thread = thread_start_essential(serve, runner);
    }
}

void db_jobs_stop(void)
{
    pthread_mutex_lock(&lock);
    running = false;
    pthread_mutex_unlock(&lock);
    for (struct runner *runner = runners; runner < runners + DB_THREAD_COUNT; runner++) {
        pthread_cond_signal(&runner->wake);
        pthread_join(runner->thread, NULL);
        pthread_cond_destroy(&runner->wake);
    }
    for (struct db_job *job = known; job; job = job->next_known) {
        timer_stop(&job->rested);
        timer_stop(&job->alarm);
        g_clear_error(&job->error);
        job->under_way = false;
    }
}
