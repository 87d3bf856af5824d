/* How jobs come in, and how they are taken back. */
#include "executor/internal.h"

static bool hold_thread(struct executor *executor, struct job *job, enum role role)
{
    job->thread = workers_spawn(executor, role);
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

/* Java's order: a core thread, the queue, a thread up to max-size. VERDICT_REJECTED leaves it to the policy.
 */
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
    *victim = job_queue_victim(&executor->queue);
    if (!*victim)
        return false;
    job_queue_remove(&executor->queue, *victim);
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
static struct job_queue *queue_of(struct executor *executor, enum place place)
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

static void line_up(struct executor *executor, struct job *job, enum place place)
{
    job->place = job->expedited ? PLACE_EXPEDITED : place;
    job_queue_push(queue_of(executor, job->place), job);
}

static void put_first(struct executor *executor, struct job *job)
{
    job->place = job->expedited ? PLACE_EXPEDITED : PLACE_QUEUED;
    job_queue_push_front(queue_of(executor, job->place), job);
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
        put_first(executor, job);
    else
        line_up(executor, job, held == PLACE_HOLDS_QUEUE ? PLACE_QUEUED : PLACE_DEFERRED);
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
        put_first(executor, victim);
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
    struct job_queue *queue = queue_of(executor, job->place);
    if (!queue)
        return false;
    job_queue_remove(queue, job);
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
    struct job *heads[] = {executor->expedited.head, executor->queue.head, executor->deferred.head};
    for (size_t i = 0; i < G_N_ELEMENTS(heads); i++) {
        for (struct job *job = heads[i], *next; job; job = next) {
            next = job->next;
            if ((!wanted || wanted(job)) && take_back(executor, job))
                g_ptr_array_add(jobs, job);
        }
    }
    workers_balance(executor);
    executor_unlock(executor);
    return jobs;
}

void executor_expedite(struct executor *executor, struct job *job)
{
    executor_lock(executor);
    job->expedited = true; /* for a reserved job, the commit acts on it */
    if (job->place != PLACE_EXPEDITED && take_back(executor, job))
        line_up(executor, job, PLACE_EXPEDITED);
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
