/* An executor's life, its controls and its gauges. The design is in internal.h. */
#include "executor/internal.h"

#define LOOK_AHEAD_MAX 128

struct executor *executor_new(const struct executor_options *options, const struct executor_hooks *hooks)
{
    thread_factory_init();
    struct executor *executor = g_new(struct executor, 1);
    *executor = (struct executor){
        .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP, /* it is held for nanoseconds, so it spins first */
        .terminated = PTHREAD_COND_INITIALIZER,
        .hooks = *hooks,
        .queue.grouping = hooks->grouping,
        .deferred.grouping = hooks->grouping,
        .retry.call = workers_retry,
    };
    executor_configure(executor, options);
    return executor;
}

void executor_free(struct executor *executor)
{
    if (!executor)
        return;
    executor_lock(executor);
    INVARIANT(executor->state != EXECUTOR_RUNNING);
    while (executor->state != EXECUTOR_TERMINATED)
        pthread_cond_wait(&executor->terminated, &executor->lock);
    executor_unlock(executor);

    thread_retry_cancel(&executor->retry);
    fair_queue_clear(&executor->queue);
    fair_queue_clear(&executor->expedited);
    fair_queue_clear(&executor->deferred);
    pthread_cond_destroy(&executor->terminated);
    pthread_mutex_destroy(&executor->lock);
    g_free((char *)executor->options.thread_name_prefix);
    g_free(executor);
}

static bool same_threads(const struct executor_options *left, const struct executor_options *right)
{
    return g_strcmp0(left->thread_name_prefix, right->thread_name_prefix) == 0 && left->nice == right->nice &&
           left->stack_bytes == right->stack_bytes;
}

/* Those that stay wake up to work out their keep-alive afresh. */
static void review_idle_workers(struct executor *executor)
{
    workers_retire_all(executor, ROLE_SPARE);
    for (GList *link = executor->threads[ROLE_IDLE].tail, *newer; link; link = newer) {
        newer = link->prev;
        if (worker_must_leave(link->data))
            worker_set_role(link->data, ROLE_RETIRED);
        else
            thread_signal(link->data);
    }
}

void executor_configure(struct executor *executor, const struct executor_options *options)
{
    INVARIANT(options->core_size >= 0 && options->max_size >= MAX(options->core_size, 1));
    char *prefix = g_strdup(options->thread_name_prefix ? options->thread_name_prefix : "");

    executor_lock(executor);
    struct executor_options former = executor->options;
    executor->options = *options;
    executor->options.thread_name_prefix = prefix;
    executor->options.queue_capacity = MAX(options->queue_capacity, 0);
    executor->generation += !same_threads(&former, &executor->options);
    executor->start_failed = false;
    review_idle_workers(executor);
    workers_prestart(executor);
    workers_balance(executor);
    executor_unlock(executor);
    g_free((char *)former.thread_name_prefix);
}

void executor_cork(struct executor *executor)
{
    executor_lock(executor);
    executor->corked = true;
    executor_unlock(executor);
}

void executor_uncork(struct executor *executor)
{
    executor_lock(executor);
    executor->corked = false;
    workers_wake_one(executor);
    executor_unlock(executor);
}

void executor_pause(struct executor *executor, bool paused)
{
    executor_lock(executor);
    executor->paused = paused;
    workers_balance(executor);
    executor_unlock(executor);
}

int executor_grow(struct executor *executor, int count)
{
    executor_lock(executor);
    int started = workers_add(executor, count);
    workers_balance(executor);
    executor_unlock(executor);
    return started;
}

void executor_shutdown(struct executor *executor)
{
    executor_lock(executor);
    executor->state = MAX(executor->state, EXECUTOR_SHUTDOWN);
    workers_balance(executor);
    executor_unlock(executor);
}

static int64_t room_to_start(const struct executor *executor)
{
    if (executor->paused || executor->state != EXECUTOR_RUNNING)
        return 0;
    int64_t allowed = MAX(thread_budget_left(), pool_size(executor) + aside_count(executor) == 0);
    int64_t growth =
        MIN(executor->options.max_size - pool_size(executor), allowed + count_of(executor, ROLE_SPARE));
    return MAX(MAX(growth, 0) + takers(executor) - backlog(executor) - executor->held_places -
                   (int64_t)executor->deferred.length,
               0);
}

void executor_read_stats(struct executor *executor, struct executor_stats *stats)
{
    executor_lock(executor);
    int64_t starting = MIN(queue_takers(executor), backlog(executor));
    int64_t deferred_starting = takers(executor) - queue_takers(executor);
    int active = count_of(executor, ROLE_ACTIVE) + (int)(starting + deferred_starting);
    executor->largest_active = MAX(executor->largest_active, active);
    *stats = (struct executor_stats){
        .state = executor->state,
        .paused = executor->paused,
        .pool_size = pool_size(executor),
        .largest_pool_size = executor->largest_pool_size,
        .active = active,
        .largest_active = executor->largest_active,
        .aside = aside_count(executor),
        .outside = count_of(executor, ROLE_OUTSIDE),
        .queued = backlog(executor) - starting,
        .queue_remaining = MAX(executor->options.queue_capacity - MAX(queue_load(executor), 0), 0),
        .deferred = (int64_t)executor->deferred.length - deferred_starting,
        .room = room_to_start(executor),
        .completed = executor->completed,
        .rejected = executor->rejected,
    };
    executor_unlock(executor);
}

const char *executor_state_name(enum executor_state state)
{
    static const char *const names[] = {
        [EXECUTOR_RUNNING] = "RUNNING",
        [EXECUTOR_SHUTDOWN] = "SHUTDOWN",
        [EXECUTOR_TIDYING] = "TIDYING",
        [EXECUTOR_TERMINATED] = "TERMINATED",
    };
    return names[state];
}

void executor_each_worker(struct executor *executor,
                          void (*visit)(const struct worker *, struct job *job, void *context), void *context)
{
    executor_lock(executor);
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        if (role == ROLE_SPARE || role == ROLE_RETIRED)
            continue;
        for (GList *link = executor->threads[role].tail; link; link = link->prev) {
            struct pool_thread *thread = link->data;
            visit(&thread->worker, thread->job, context);
        }
    }
    executor_unlock(executor);
}

void executor_look_ahead(struct executor *executor, bool (*visit)(struct job *job, void *context),
                         void *context)
{
    executor_lock(executor);
    const struct fair_queue *queues[] = {&executor->expedited, &executor->queue, &executor->deferred};
    struct job *next[G_N_ELEMENTS(queues)][LOOK_AHEAD_MAX];
    size_t counts[G_N_ELEMENTS(queues)];
    for (size_t i = 0; i < G_N_ELEMENTS(queues); i++)
        counts[i] = fair_queue_preview(queues[i], next[i], LOOK_AHEAD_MAX);
    bool goes_on = true;
    for (size_t depth = 0; goes_on && depth < LOOK_AHEAD_MAX; depth++)
        for (size_t i = 0; goes_on && i < G_N_ELEMENTS(queues); i++)
            goes_on = depth >= counts[i] || visit(next[i][depth], context);
    executor_unlock(executor);
}

/* How jobs come in, and how they are taken back. */

static bool hold_thread(struct executor *executor, struct job *job, enum role role)
{
    job->thread = workers_spawn(executor, role, false);
    if (job->thread)
        job->place = PLACE_HOLDS_THREAD;
    return job->thread != NULL;
}

static void hold_place(struct executor *executor, struct job *job)
{
    job->place = PLACE_HOLDS_QUEUE;
    executor->held_places++;
}

static void hold_deferral(struct executor *executor, struct job *job)
{
    job->place = PLACE_HOLDS_DEFERRAL;
    executor->held_deferrals++;
}

/* Java's order: a core thread, the queue, a thread up to max-size. The policy gets VERDICT_REJECTED. */
static enum verdict admit(struct executor *executor, struct job *job)
{
    int size = pool_size(executor);
    bool room = queue_has_room(executor);
    bool threads_first = executor->options.growth == GROWTH_THREADS_FIRST && queue_load(executor) >= 0;
    int wanted = !room || threads_first ? executor->options.max_size : base_size(executor);
    if (size < wanted && !executor->paused) {
        if (hold_thread(executor, job, ROLE_PROMISED))
            return VERDICT_ADMITTED;
        if (size + aside_count(executor) == 0)
            return VERDICT_NO_THREAD;
    }
    if (!room)
        return VERDICT_REJECTED;
    hold_place(executor, job);
    return VERDICT_ADMITTED;
}

static bool evict(struct executor *executor, struct job **victim)
{
    /* Jobs that idle workers are about to take do not count as queued, so they leave first. */
    while (takers(executor) > 0 && has_ready_jobs(executor)) {
        struct pool_thread *thread = g_queue_peek_head(&executor->threads[ROLE_IDLE]);
        worker_assign_next(thread);
        thread_signal(thread);
    }
    *victim = fair_queue_victim(&executor->queue);
    if (!*victim)
        return false;
    fair_queue_remove(&executor->queue, *victim);
    (*victim)->place = PLACE_NONE;
    return true;
}

static enum verdict apply_policy(struct executor *executor, struct job *job, struct job **victim)
{
    executor->rejected++;
    switch (executor->options.policy) {
    case POLICY_CALLER_RUNS:
        if (!executor->paused && count_of(executor, ROLE_OUTSIDE) < executor->options.max_size &&
            hold_thread(executor, job, ROLE_OUTSIDE))
            return VERDICT_CALLER_RUNS;
        return VERDICT_REJECTED;
    case POLICY_DISCARD:
        return VERDICT_DISCARDED;
    case POLICY_DISCARD_OLDEST:
        if (!evict(executor, victim))
            return VERDICT_DISCARDED;
        hold_place(executor, job);
        return VERDICT_EVICTS;
    case POLICY_DEFER:
        hold_deferral(executor, job);
        return VERDICT_DEFERRED;
    case POLICY_ABORT:
        break;
    }
    return VERDICT_REJECTED;
}

/* NULL for a place that is no queue. */
static struct fair_queue *queue_of(struct executor *executor, enum place place)
{
    switch (place) {
    case PLACE_QUEUED:
        return &executor->queue;
    case PLACE_EXPEDITED:
        return &executor->expedited;
    case PLACE_DEFERRED:
        return &executor->deferred;
    default:
        return NULL;
    }
}

static void push_back(struct executor *executor, struct job *job, enum place place)
{
    job->place = job->expedited ? PLACE_EXPEDITED : place;
    fair_queue_push(queue_of(executor, job->place), job);
}

static void push_front(struct executor *executor, struct job *job)
{
    job->place = job->expedited ? PLACE_EXPEDITED : PLACE_QUEUED;
    fair_queue_push_front(queue_of(executor, job->place), job);
}

static void drop_reservation(struct executor *executor, struct job *job)
{
    if (job->place == PLACE_HOLDS_QUEUE)
        executor->held_places--;
    else if (job->place == PLACE_HOLDS_DEFERRAL)
        executor->held_deferrals--;
    else if (job->thread->role == ROLE_OUTSIDE)
        worker_set_role(job->thread, ROLE_RETIRED);
    else {
        thread_signal(job->thread); /* it has slept without a time limit so far */
        worker_go_idle(job->thread);
    }
    job->place = PLACE_NONE;
}

static bool is_reserved(const struct job *job)
{
    return job->place >= PLACE_HOLDS_THREAD && job->place <= PLACE_HOLDS_DEFERRAL;
}

static void commit(struct executor *executor, struct job *job)
{
    enum place held = job->place;
    if (held == PLACE_HOLDS_THREAD && (!executor->paused || job->thread->role == ROLE_OUTSIDE)) {
        thread_signal(job->thread);
        worker_assign(job->thread, job);
        return;
    }

    drop_reservation(executor, job);
    if (held == PLACE_HOLDS_THREAD)
        push_front(executor, job);
    else
        push_back(executor, job, held == PLACE_HOLDS_QUEUE ? PLACE_QUEUED : PLACE_DEFERRED);
    workers_balance_quietly(executor);
    if (!executor->corked || backlog(executor) > executor->options.queue_capacity / 2)
        workers_wake_one(executor);
}

enum verdict executor_reserve(struct executor *executor, struct job *job, struct job **victim)
{
    executor_lock(executor);
    *victim = NULL;
    job->place = PLACE_NONE;
    job->expedited = false;
    enum verdict verdict = executor->state == EXECUTOR_RUNNING ? admit(executor, job) : VERDICT_SHUT_DOWN;
    if (verdict == VERDICT_REJECTED)
        verdict = apply_policy(executor, job, victim);
    executor_unlock(executor);
    return verdict;
}

void executor_commit(struct executor *executor, struct job *job)
{
    executor_lock(executor);
    INVARIANT(is_reserved(job));
    commit(executor, job);
    executor_unlock(executor);
}

void executor_release(struct executor *executor, struct job *job, struct job *victim)
{
    executor_lock(executor);
    INVARIANT(is_reserved(job));
    drop_reservation(executor, job);
    if (victim)
        push_front(executor, victim);
    workers_balance(executor);
    executor_unlock(executor);
}

static bool admit_unjudged(struct executor *executor, struct job *job)
{
    if (deferred_join_queue(executor))
        return admit(executor, job) == VERDICT_ADMITTED;
    return pool_size(executor) < base_size(executor) && !executor->paused &&
           hold_thread(executor, job, ROLE_PROMISED);
}

bool executor_enqueue(struct executor *executor, struct job *job)
{
    executor_lock(executor);
    bool running = executor->state == EXECUTOR_RUNNING;
    job->place = PLACE_NONE;
    job->expedited = false;
    if (running && !admit_unjudged(executor, job))
        hold_deferral(executor, job);
    if (running)
        commit(executor, job);
    executor_unlock(executor);
    return running;
}

static bool take_back(struct executor *executor, struct job *job)
{
    struct fair_queue *queue = queue_of(executor, job->place);
    if (!queue)
        return false;
    fair_queue_remove(queue, job);
    job->place = PLACE_NONE;
    return true;
}

bool executor_remove(struct executor *executor, struct job *job)
{
    executor_lock(executor);
    bool removed = take_back(executor, job);
    workers_balance(executor);
    executor_unlock(executor);
    return removed;
}

GPtrArray *executor_remove_if(struct executor *executor, bool (*wanted)(struct job *))
{
    GPtrArray *jobs = g_ptr_array_new();
    executor_lock(executor);
    fair_queue_remove_if(&executor->expedited, wanted, jobs);
    fair_queue_remove_if(&executor->queue, wanted, jobs);
    fair_queue_remove_if(&executor->deferred, wanted, jobs);
    for (unsigned i = 0; i < jobs->len; i++)
        ((struct job *)jobs->pdata[i])->place = PLACE_NONE;
    workers_balance(executor);
    executor_unlock(executor);
    return jobs;
}

void executor_expedite(struct executor *executor, struct job *job)
{
    executor_lock(executor);
    job->expedited = true; /* for a reserved job, the commit acts on it */
    if (job->place != PLACE_EXPEDITED && take_back(executor, job))
        push_back(executor, job, PLACE_EXPEDITED);
    workers_balance(executor);
    executor_unlock(executor);
}

enum job_place executor_place(struct executor *executor, const struct job *job)
{
    static const enum job_place places[] = {
        [PLACE_NONE] = JOB_ABSENT,          [PLACE_HOLDS_THREAD] = JOB_RESERVED,
        [PLACE_HOLDS_QUEUE] = JOB_RESERVED, [PLACE_HOLDS_DEFERRAL] = JOB_RESERVED,
        [PLACE_DEFERRED] = JOB_DEFERRED,    [PLACE_QUEUED] = JOB_QUEUED,
        [PLACE_EXPEDITED] = JOB_QUEUED,     [PLACE_TAKEN] = JOB_TAKEN,
    };
    executor_lock(executor);
    enum job_place place = places[job->place];
    executor_unlock(executor);
    return place;
}
