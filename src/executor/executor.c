/* An executor's life, its controls and its gauges. The design is in internal.h. */
#include "executor/internal.h"

struct executor *executor_new(const struct executor_options *options, const struct executor_hooks *hooks)
{
    thread_factory_init();
    struct executor *executor = g_new(struct executor, 1);
    *executor = (struct executor){
        .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP, /* it is held for nanoseconds, so it spins first */
        .terminated = PTHREAD_COND_INITIALIZER,
        .hooks = *hooks,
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
    job_queue_clear(&executor->queue);
    job_queue_clear(&executor->expedited);
    job_queue_clear(&executor->deferred);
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
    while (count_of(executor, ROLE_SPARE) > 0)
        worker_set_role(g_queue_peek_head(&executor->threads[ROLE_SPARE]), ROLE_RETIRED);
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
    struct job *next[] = {executor->expedited.head, executor->queue.head, executor->deferred.head};
    for (size_t turn = 0; next[0] || next[1] || next[2]; turn = (turn + 1) % G_N_ELEMENTS(next)) {
        if (next[turn] && !visit(next[turn], context))
            break;
        next[turn] = next[turn] ? next[turn]->next : NULL;
    }
    executor_unlock(executor);
}
