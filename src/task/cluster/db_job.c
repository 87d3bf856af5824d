#include "task/cluster/db_job.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/work_queue.h"
#include "task/cluster/cluster.h"

#define LOGGER "taskd.cluster"
#define RETRY_US 200000
#define PROBLEM_AFTER_US 5000000

static struct work_queue queues[DB_THREAD_COUNT] = {
    [DB_THREAD_LEASE] = WORK_QUEUE("taskd-lease", 1),
    [DB_THREAD_WORK] = WORK_QUEUE("taskd-claimer", 1),
    [DB_THREAD_WATCH] = WORK_QUEUE("taskd-watcher", 1),
    [DB_THREAD_UPKEEP] = WORK_QUEUE("taskd-upkeep", 1),
};

static bool running;
static struct db_job *known;

static void work(struct async_work *async)
{
    struct db_job *job = CONTAINER_OF(async, struct db_job, async);
    int64_t began = clock_steady_us();
    job->work(&job->error);
    job->took_us = clock_steady_us() - began;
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
    if (job->prepare && !job->prepare()) {
        g_clear_pointer(&job->problem, g_free);
        return;
    }
    job->busy = job->under_way = true;
    work_queue_add(&queues[job->thread], &job->async);
}

static void end_rest(struct timer *timer)
{
    struct db_job *job = CONTAINER_OF(timer, struct db_job, rested);
    job->busy = false;
    start(&job->start);
}

static void finish(struct async_work *async)
{
    struct db_job *job = CONTAINER_OF(async, struct db_job, async);
    if (!job->under_way)
        return;
    g_autoptr(GError) error = g_steal_pointer(&job->error);
    if (error && !job->problem) {
        log_warn("cannot %s, and will keep trying: %s", job->name, error->message);
        job->failing_since_us = clock_steady_us();
    }
    g_free(job->problem);
    job->problem = error ? g_strdup_printf("cannot %s: %s", job->name, error->message) : NULL;
    job->busy = job->under_way = false;
    job->wanted |= error != NULL;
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

static void register_job(struct db_job *job)
{
    if (job->start.deliver)
        return;
    job->start.deliver = start;
    job->async = (struct async_work){.work = work, .done = finish};
    job->rested.fire = end_rest;
    job->alarm.fire = on_alarm;
    job->next_known = known;
    known = job;
}

void db_job_request(struct db_job *job)
{
    if (!running)
        return;
    register_job(job);
    job->wanted = true;
    if (!job->busy)
        loop_later(&job->start);
}

void db_job_request_after(struct db_job *job, int64_t delay_ms)
{
    if (!running)
        return;
    register_job(job);
    if (delay_ms < 0)
        timer_stop(&job->alarm);
    else
        timer_start(&job->alarm, delay_ms * 1000);
}

const char *cluster_problem(void)
{
    for (const struct db_job *job = known; job; job = job->next_known)
        if (job->problem && clock_steady_us() - job->failing_since_us > PROBLEM_AFTER_US)
            return job->problem;
    return NULL;
}

bool db_jobs_start(GError **error)
{
    for (int i = 0, code; i < DB_THREAD_COUNT; i++)
        if ((code = work_queue_start(&queues[i])))
            return error_set(error, ERROR_SYSTEM, "cannot start a thread: %s", g_strerror(code));
    running = true;
    return true;
}

void db_jobs_stop(void)
{
    running = false;
    for (int i = 0; i < DB_THREAD_COUNT; i++)
        work_queue_drain(&queues[i], -1);
    for (struct db_job *job = known; job; job = job->next_known) {
        timer_stop(&job->rested);
        timer_stop(&job->alarm);
        g_clear_error(&job->error);
        job->under_way = false;
    }
}
