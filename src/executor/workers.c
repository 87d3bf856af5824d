/* Which threads a pool has and what each one is doing. */
#include "executor/internal.h"

#include "base/log.h"

#include <inttypes.h>
#include <string.h>

#define LOGGER "taskd.executor"
#define OUTSIDER_PREFIX "caller-"

static void add_to_role(struct pool_thread *thread, enum role role)
{
    struct executor *executor = thread->executor;
    thread->role = role;
    thread->idle_since_us = 0;
    g_queue_push_head_link(&executor->threads[role], &thread->link);
    executor->largest_pool_size = MAX(executor->largest_pool_size, pool_size(executor));
    executor->largest_active = MAX(executor->largest_active, count_of(executor, ROLE_ACTIVE));
}

void worker_set_role(struct pool_thread *thread, enum role role)
{
    struct executor *executor = thread->executor;
    if (executor->waking == thread)
        executor->waking = NULL;
    if (executor->sprinter == thread)
        executor->sprinter = NULL;
    if (executor->watchdog == thread)
        executor->watchdog = NULL;
    g_queue_unlink(&executor->threads[thread->role], &thread->link);
    add_to_role(thread, role);
    if (role == ROLE_RETIRED)
        thread_budget_return();
    if (role == ROLE_RETIRED || role == ROLE_SPARE)
        thread_signal(thread);
}

static struct pool_thread *latest(struct executor *executor, enum role role)
{
    return g_queue_peek_head(&executor->threads[role]);
}

static void name_worker(struct worker *worker, const char *prefix, uint64_t index)
{
    size_t room = sizeof worker->name - 1 - (size_t)g_snprintf(NULL, 0, "%" PRIu64, index);
    const char *cut;
    g_utf8_validate_len(prefix, MIN(strlen(prefix), room), &cut);
    g_snprintf(worker->name, sizeof worker->name, "%.*s%" PRIu64, (int)(cut - prefix), prefix, index);
}

static struct pool_thread *start_thread(struct executor *executor, enum role role)
{
    static atomic_uint_least64_t serials;
    const struct executor_options *options = &executor->options;
    bool outside = role == ROLE_OUTSIDE;
    uint64_t *named = outside ? &executor->outsiders_named : &executor->threads_named;

    struct pool_thread *thread = g_new(struct pool_thread, 1);
    *thread = (struct pool_thread){
        .worker = {.serial = ++serials,
                   .nice = options->nice,
                   .stack_bytes = options->stack_bytes,
                   .outside = outside},
        .executor = executor,
        .link.data = thread,
        .generation = executor->generation,
    };
    name_worker(&thread->worker, outside ? OUTSIDER_PREFIX : options->thread_name_prefix, *named + 1);

    int error = thread_start(worker_main, thread, options->stack_bytes);
    if (error && !executor->failure_logged)
        log_warn("cannot start thread %s: %s; lower max-size or stack-size, or raise the system's limit on "
                 "threads "
                 "(TasksMax=, ulimit -u)",
                 thread->worker.name, g_strerror(error));
    executor->start_failed = executor->failure_logged = error != 0;
    if (error) {
        g_free(thread);
        return NULL;
    }
    ++*named;
    add_to_role(thread, role);
    return thread;
}

static struct pool_thread *spawn(struct executor *executor, enum role role, bool past_limit)
{
    struct pool_thread *thread = role == ROLE_OUTSIDE ? NULL : latest(executor, ROLE_SPARE);
    if (thread) {
        worker_set_role(thread, role);
        return thread;
    }
    /* After a failure only a pool with no thread at all asks the system again before the retry. */
    bool first = pool_size(executor) + aside_count(executor) == 0;
    if ((first || !executor->start_failed) && thread_budget_take(first || past_limit)) {
        thread = start_thread(executor, role);
        if (thread)
            return thread;
        thread_budget_return();
    }
    if (!executor->retry_due)
        thread_retry_later(&executor->retry);
    executor->retry_due = true;
    return NULL;
}

struct pool_thread *workers_spawn(struct executor *executor, enum role role)
{
    return spawn(executor, role, false);
}

void workers_retry(struct thread_retry *retry)
{
    struct executor *executor = CONTAINER_OF(retry, struct executor, retry);
    if (pthread_mutex_trylock(&executor->lock) != 0) {
        thread_retry_later(retry);
        return;
    }
    executor->retry_due = false;
    executor->start_failed = false;
    workers_balance(executor);
    executor_unlock(executor);
}

void worker_assign(struct pool_thread *thread, struct job *job)
{
    job->place = PLACE_TAKEN;
    thread->job = job;
    if (thread->role == ROLE_IDLE || thread->role == ROLE_PROMISED)
        worker_set_role(thread, ROLE_ACTIVE);
}

static struct job_queue *choose_queue(struct executor *executor)
{
    const struct job *queued = executor->queue.head, *deferred = executor->deferred.head;
    if (executor->expedited.length)
        return &executor->expedited;
    if (!deferred_ready(executor))
        return &executor->queue;
    bool takes_deferred = !queued || deferred->priority > queued->priority;
    if (queued && deferred->priority == queued->priority) {
        takes_deferred = executor->deferred_has_turn;
        executor->deferred_has_turn = !takes_deferred;
    }
    return takes_deferred ? &executor->deferred : &executor->queue;
}

bool worker_assign_next(struct pool_thread *thread)
{
    if (!has_ready_jobs(thread->executor))
        return false;
    worker_assign(thread, job_queue_pop(choose_queue(thread->executor)));
    return true;
}

bool worker_must_leave(const struct pool_thread *thread)
{
    const struct executor *executor = thread->executor;
    if (pool_size(executor) > executor->options.max_size || thread->generation != executor->generation)
        return true;
    /* A thread that an expedited job got past the limit must not go on to jobs that would ask for more. */
    return thread_budget_left() < 0 && executor->expedited.length == 0 &&
           pool_size(executor) + aside_count(executor) > 1;
}

void worker_go_idle(struct pool_thread *thread)
{
    struct executor *executor = thread->executor;
    if (!worker_must_leave(thread)) {
        worker_set_role(thread, ROLE_IDLE);
        return;
    }
    worker_set_role(thread, ROLE_RETIRED);
    if (thread->generation != executor->generation) {
        workers_add(executor, 1);
        workers_prestart(executor);
    }
}

static int64_t unserved_jobs(const struct executor *executor)
{
    return executor->paused ? 0 : backlog(executor) + (int64_t)executor->deferred.length - takers(executor);
}

int workers_add(struct executor *executor, int count)
{
    int started = 0;
    while (started < count && unserved_jobs(executor) > 0 &&
           pool_size(executor) < executor->options.max_size && workers_spawn(executor, ROLE_IDLE))
        started++;
    return started;
}

void workers_prestart(struct executor *executor)
{
    while (executor->options.prestart && executor->state == EXECUTOR_RUNNING &&
           pool_size(executor) < executor->options.core_size && workers_spawn(executor, ROLE_IDLE))
        continue;
}

void workers_wake_one(struct executor *executor)
{
    if (executor->waking || takers(executor) == 0 || !has_ready_jobs(executor) ||
        (executor->sprinter && executor->watchdog))
        return;
    executor->waking = latest(executor, ROLE_IDLE);
    thread_signal(executor->waking);
}

/* A worker that comes back takes an idle one's place, or makes the pool larger where a job could have done
 * so. */
static void seat_rejoiners(struct executor *executor)
{
    const struct executor_options *options = &executor->options;
    bool may_pass_core = options->growth == GROWTH_THREADS_FIRST || options->queue_capacity < INT32_MAX;
    while (count_of(executor, ROLE_REJOINING) > 0) {
        bool idlers_needed = count_of(executor, ROLE_IDLE) <=
                             backlog(executor) + deferred_ready(executor) + executor->held_places;
        if (pool_size(executor) >=
            (may_pass_core && idlers_needed ? options->max_size : base_size(executor))) {
            if (count_of(executor, ROLE_IDLE) == 0)
                return;
            worker_set_role(latest(executor, ROLE_IDLE), ROLE_SPARE);
        }
        struct pool_thread *thread = g_queue_peek_tail(&executor->threads[ROLE_REJOINING]);
        worker_set_role(thread, ROLE_ACTIVE);
        thread_signal(thread);
    }
}

static void admit_deferred(struct executor *executor)
{
    while (executor->deferred.length > 0 && deferred_join_queue(executor) && queue_has_room(executor)) {
        struct job *job = job_queue_pop(&executor->deferred);
        job->place = PLACE_QUEUED;
        job_queue_push(&executor->queue, job);
    }
}

static bool spawn_for_waiting_jobs(struct executor *executor)
{
    const struct executor_options *options = &executor->options;
    if (unserved_jobs(executor) <= 0)
        return false;
    bool awaited = (int64_t)executor->expedited.length > takers(executor);
    bool overflowing = (executor->deferred.length > 0 || awaited) &&
                       unserved_jobs(executor) + executor->held_places > options->queue_capacity;
    int wanted =
        overflowing || options->growth == GROWTH_THREADS_FIRST ? options->max_size : base_size(executor);
    return pool_size(executor) < wanted && spawn(executor, ROLE_IDLE, awaited);
}

static void retire_all(struct executor *executor, enum role role)
{
    while (count_of(executor, role) > 0)
        worker_set_role(latest(executor, role), ROLE_RETIRED);
}

void workers_balance_quietly(struct executor *executor)
{
    seat_rejoiners(executor);
    do
        admit_deferred(executor);
    while (spawn_for_waiting_jobs(executor));

    if (executor->state != EXECUTOR_RUNNING && !has_waiting_jobs(executor)) {
        retire_all(executor, ROLE_IDLE);
        retire_all(executor, ROLE_SPARE);
    }
}

void workers_balance(struct executor *executor)
{
    workers_balance_quietly(executor);
    workers_wake_one(executor);
}
