/* A pool's threads: how they sleep and are woken, which ones there are, and the life of each. */
#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/futex_event.h"
#include "base/log.h"
#include "executor/internal.h"

#define LOGGER "taskd.executor"

enum event_state { EVENT_QUIET, EVENT_ASLEEP, EVENT_SIGNALLED };

void executor_lock(struct executor *executor)
{
    pthread_mutex_lock(&executor->lock);
}

/* The sleeper may be gone by the time it is woken, which is harmless: the kernel does not touch the word. */
static void unlock_and_wake(struct executor *executor)
{
    atomic_uint *event = g_steal_pointer(&executor->event_to_wake);
    pthread_mutex_unlock(&executor->lock);
    if (event)
        futex_wake(event);
}

static bool has_drained(const struct executor *executor)
{
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        if (count_of(executor, role) > 0)
            return false;
    }
    return !has_waiting_jobs(executor);
}

static void terminate(struct executor *executor)
{
    executor->state = EXECUTOR_TIDYING;
    unlock_and_wake(executor);
    if (executor->hooks.terminated)
        executor->hooks.terminated(executor->hooks.context);
    executor_lock(executor);
    executor->state = EXECUTOR_TERMINATED;
    pthread_cond_broadcast(&executor->terminated);
}

void executor_unlock(struct executor *executor)
{
    if (G_UNLIKELY(executor->state == EXECUTOR_SHUTDOWN) && has_drained(executor))
        terminate(executor);
    unlock_and_wake(executor);
}

void thread_signal(struct pool_thread *thread)
{
    struct executor *executor = thread->executor;
    if (atomic_exchange(&thread->event, EVENT_SIGNALLED) != EVENT_ASLEEP)
        return;
    if (executor->event_to_wake)
        futex_wake(executor->event_to_wake);
    executor->event_to_wake = &thread->event;
}

/* Gives up the lock until it is signalled or, unless that is 0, the deadline. May return early. */
static void thread_sleep(struct pool_thread *thread, int64_t deadline_us)
{
    struct timespec deadline = timespec_from_us(deadline_us);
    thread->event = EVENT_ASLEEP;
    executor_unlock(thread->executor);
    futex_wait(&thread->event, EVENT_ASLEEP, deadline_us ? &deadline : NULL);
    thread->event = EVENT_QUIET;
    executor_lock(thread->executor);
}

/* Which threads a pool has and what each one is doing. */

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

static void *worker_main(void *pool_thread);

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
                 "threads (TasksMax=, ulimit -u)",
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

struct pool_thread *workers_spawn(struct executor *executor, enum role role, bool past_limit)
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

static struct fair_queue *choose_queue(struct executor *executor)
{
    if (executor->expedited.length)
        return &executor->expedited;
    if (!deferred_ready(executor))
        return &executor->queue;
    if (!executor->queue.length)
        return &executor->deferred;
    int32_t queued = fair_queue_priority(&executor->queue),
            deferred = fair_queue_priority(&executor->deferred);
    bool takes_deferred = deferred > queued;
    if (deferred == queued) {
        takes_deferred = executor->deferred_has_turn;
        executor->deferred_has_turn = !takes_deferred;
    }
    return takes_deferred ? &executor->deferred : &executor->queue;
}

bool worker_assign_next(struct pool_thread *thread)
{
    if (!has_ready_jobs(thread->executor))
        return false;
    worker_assign(thread, fair_queue_pop(choose_queue(thread->executor)));
    return true;
}

bool worker_must_leave(const struct pool_thread *thread)
{
    const struct executor *executor = thread->executor;
    if (pool_size(executor) > executor->options.max_size || thread->generation != executor->generation)
        return true;
    /* A thread that exceeds the limit for an expedited job must not take others, which could need more. */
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
           pool_size(executor) < executor->options.max_size && workers_spawn(executor, ROLE_IDLE, false))
        started++;
    return started;
}

void workers_prestart(struct executor *executor)
{
    while (executor->options.prestart && executor->state == EXECUTOR_RUNNING &&
           pool_size(executor) < executor->options.core_size && workers_spawn(executor, ROLE_IDLE, false))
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

/* A worker that rejoins replaces an idle one, or enlarges the pool where a new job could have. */
static void readmit_rejoining(struct executor *executor)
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
        struct job *job = fair_queue_pop(&executor->deferred);
        job->place = PLACE_QUEUED;
        fair_queue_push(&executor->queue, job);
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
    return pool_size(executor) < wanted && workers_spawn(executor, ROLE_IDLE, awaited);
}

void workers_retire_all(struct executor *executor, enum role role)
{
    while (count_of(executor, role) > 0)
        worker_set_role(latest(executor, role), ROLE_RETIRED);
}

void workers_balance_quietly(struct executor *executor)
{
    readmit_rejoining(executor);
    do
        admit_deferred(executor);
    while (spawn_for_waiting_jobs(executor));

    if (executor->state != EXECUTOR_RUNNING && !has_waiting_jobs(executor)) {
        workers_retire_all(executor, ROLE_IDLE);
        workers_retire_all(executor, ROLE_SPARE);
    }
}

void workers_balance(struct executor *executor)
{
    workers_balance_quietly(executor);
    workers_wake_one(executor);
}

/* The life of one thread, and how workers share a stream of brief jobs. */

#define SPARE_LINGER_US 1000000
#define CLAIMED_RECHECK_US 50000

/*
 * Jobs that take less time than waking a thread go fastest on one worker. So while jobs are brief, one
 * worker, the sprinter, has the queue to itself and nobody is woken for it. An idle worker, the watchdog,
 * checks every millisecond that the sprinter is getting on; if it has met a long job, the sprint is over and
 * the others join in.
 */
#define WATCHDOG_US 1000
/* A job that is not brief takes back the credit of this many. One now and then was merely preempted. */
#define LONG_JOB_PENALTY 8
#define BRIEF_ENOUGH 16
#define BRIEFNESS_MAX 32

static bool another_is_sprinting(struct pool_thread *thread)
{
    struct executor *executor = thread->executor;
    executor->briefness =
        CLAMP(executor->briefness + (thread->worker.brief ? 1 : -LONG_JOB_PENALTY), 0, BRIEFNESS_MAX);
    bool was_sprinting = executor->sprinter;
    if (executor->briefness < BRIEF_ENOUGH)
        executor->sprinter = NULL;
    else if (!executor->sprinter)
        executor->sprinter = thread;
    if (was_sprinting && !executor->sprinter)
        workers_wake_one(executor);
    return executor->sprinter && executor->sprinter != thread;
}

static void sprint_if_brief(struct pool_thread *thread)
{
    if (thread->executor->briefness >= BRIEF_ENOUGH)
        thread->executor->sprinter = thread;
}

static bool act_as_watchdog(struct pool_thread *thread)
{
    struct executor *executor = thread->executor;
    if (executor->watchdog || !executor->sprinter || !has_ready_jobs(executor))
        return false;

    /* Last among the idle, so that it is not the one to be woken. It stays on between bursts. */
    executor->watchdog = thread;
    g_queue_unlink(&executor->threads[ROLE_IDLE], &thread->link);
    g_queue_push_tail_link(&executor->threads[ROLE_IDLE], &thread->link);
    uint64_t completed;
    int64_t until_us;
    do {
        completed = executor->completed;
        until_us = clock_steady_us() + WATCHDOG_US;
        thread_sleep(thread, until_us);
    } while (executor->watchdog == thread && executor->waking != thread && executor->completed != completed);

    if (executor->watchdog != thread)
        return true;
    executor->watchdog = NULL;
    if (executor->sprinter && executor->completed == completed && clock_steady_us() >= until_us) {
        executor->sprinter = NULL;
        executor->briefness = 0;
    }
    return true;
}

/* When a thread without a job may leave, or 0 for never. */
static int64_t leaving_time_us(struct pool_thread *thread)
{
    const struct executor *executor = thread->executor;
    const struct executor_options *options = &executor->options;
    bool expendable = options->core_timeout || pool_size(executor) > options->core_size;
    if (thread->role != ROLE_SPARE && !(thread->role == ROLE_IDLE && expendable)) {
        thread->idle_since_us = 0;
        return 0;
    }
    if (thread->idle_since_us == 0)
        thread->idle_since_us = clock_steady_us();
    return thread->idle_since_us +
           (thread->role == ROLE_SPARE ? SPARE_LINGER_US : options->keep_alive_ms * 1000);
}

static void sleep_or_leave(struct pool_thread *thread)
{
    struct executor *executor = thread->executor;
    int64_t deadline_us = leaving_time_us(thread);
    if (deadline_us == 0 || clock_steady_us() < deadline_us)
        thread_sleep(thread, deadline_us);
    else if (thread->role == ROLE_IDLE && !executor->paused && queue_load(executor) >= 0)
        thread_sleep(thread, clock_steady_us() + CLAIMED_RECHECK_US); /* a reserved job counts on it */
    else
        worker_set_role(thread, ROLE_RETIRED);
}

/* NULL once the thread is retired. */
static struct job *wait_for_job(struct pool_thread *thread)
{
    struct executor *executor = thread->executor;
    executor_lock(executor);
    while (!thread->job && thread->role != ROLE_RETIRED) {
        if (executor->waking == thread)
            executor->waking = NULL;
        bool is_idle = thread->role == ROLE_IDLE;
        if (is_idle && !executor->sprinter && worker_assign_next(thread)) {
            sprint_if_brief(thread);
            workers_balance(executor);
        } else if (!is_idle || !act_as_watchdog(thread)) {
            sleep_or_leave(thread);
        }
    }
    struct job *job = thread->job;
    executor_unlock(executor);
    return job;
}

/* Returns the next job, if there is one to be had without waiting. */
static struct job *finish_job(struct pool_thread *thread)
{
    struct executor *executor = thread->executor;
    executor_lock(executor);
    thread->job = NULL;
    executor->completed += thread->role != ROLE_OUTSIDE;

    if (thread->role != ROLE_ACTIVE) {
        worker_set_role(thread, ROLE_RETIRED);
        workers_balance(executor);
    } else if (count_of(executor, ROLE_REJOINING) > 0 || worker_must_leave(thread) ||
               another_is_sprinting(thread) || !worker_assign_next(thread)) {
        worker_go_idle(thread);
        workers_balance(executor);
    } else if (executor->deferred.length > 0 || executor->state != EXECUTOR_RUNNING) {
        workers_balance(executor);
    }
    struct job *next = thread->job;
    executor_unlock(executor);
    return next;
}

static void *worker_main(void *pool_thread)
{
    struct pool_thread *thread = pool_thread;
    struct executor *executor = thread->executor;
    struct worker *worker = &thread->worker;
    const struct executor_hooks hooks = executor->hooks;
    thread_become(worker);

    struct job *job = wait_for_job(thread);
    while (job) {
        hooks.run(hooks.context, worker, job);
        struct job *next = finish_job(thread);
        worker->goes_on = next;
        if (hooks.after)
            hooks.after(hooks.context, worker, job);
        job = next ? next : wait_for_job(thread);
    }

    if (hooks.thread_ends)
        hooks.thread_ends(hooks.context, worker);
    executor_lock(executor);
    g_queue_unlink(&executor->threads[ROLE_RETIRED], &thread->link);
    g_free(thread);
    executor_unlock(executor);
    return NULL;
}

void executor_step_aside(struct executor *executor, struct worker *worker)
{
    struct pool_thread *thread = CONTAINER_OF(worker, struct pool_thread, worker);
    executor_lock(executor);
    if (thread->role == ROLE_ACTIVE) {
        worker_set_role(thread, ROLE_ASIDE);
        if (count_of(executor, ROLE_REJOINING) == 0)
            workers_add(executor, 1);
        workers_balance(executor);
    }
    executor_unlock(executor);
}

void executor_rejoin(struct executor *executor, struct worker *worker)
{
    struct pool_thread *thread = CONTAINER_OF(worker, struct pool_thread, worker);
    executor_lock(executor);
    if (thread->role == ROLE_ASIDE) {
        worker_set_role(thread, ROLE_REJOINING);
        workers_balance(executor);
    }
    while (thread->role == ROLE_REJOINING)
        thread_sleep(thread, 0);
    executor_unlock(executor);
}
