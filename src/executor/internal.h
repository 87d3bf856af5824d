/*
 * What the executor's files share. One lock guards everything, and a job costs two short trips through it:
 * one to come in, and one in which a worker both finishes the last job and takes this one.
 *
 * Jobs are not handed to idle workers. They go into the queue, which may exceed its capacity by one job for
 * each idle worker, and one worker at a time is woken; it wakes the next if jobs remain. Only a job that
 * starts a new thread is tied to it.
 *
 * A job that no policy judges is deferred. Deferred jobs normally stay out of the queue, and workers take
 * turns between the two. Where no submission can be refused (see `deferred_join_queue`), they move up into
 * the queue.
 *
 * Whatever changes a count ends with `workers_balance`, after which these hold:
 *   - no worker waits to rejoin while there is a place for it;
 *   - no deferred job could join the queue, so a newcomer cannot overtake one;
 *   - the pool has every thread that the rules call for, or a retry is due;
 *   - no worker is idle while the pool is larger than max-size.
 */
#pragma once

#include "executor/executor.h"
#include "executor/thread_factory.h"

#include <pthread.h>
#include <stdatomic.h>

enum place {
    PLACE_NONE,
    PLACE_HOLDS_THREAD, /* these three are reserved */
    PLACE_HOLDS_QUEUE,
    PLACE_HOLDS_DEFERRAL,
    PLACE_DEFERRED,
    PLACE_QUEUED,
    PLACE_EXPEDITED,
    PLACE_TAKEN,
};

enum role {
    ROLE_IDLE,     /* these three are the pool's members */
    ROLE_PROMISED, /* to a job that is not committed yet */
    ROLE_ACTIVE,
    ROLE_ASIDE,
    ROLE_REJOINING,
    ROLE_SPARE, /* replaced by a worker that rejoined; kept briefly, to replace the next that steps aside */
    ROLE_OUTSIDE,
    ROLE_RETIRED,
    ROLE_COUNT,
};

struct pool_thread {
    struct worker worker;
    struct executor *executor;
    enum role role;
    GList link; /* in the executor's list for its role */
    struct job *job;
    unsigned generation;
    int64_t idle_since_us; /* 0 until it first sleeps with a time limit */
    atomic_uint event;     /* a futex */
};

struct executor {
    pthread_mutex_t lock;
    atomic_uint *event_to_wake;   /* woken after unlocking, so that the sleeper finds the lock free */
    struct pool_thread *waking;   /* the idle worker that is on its way to the queue */
    struct pool_thread *sprinter; /* the active worker that has the queue to itself */
    struct pool_thread *watchdog; /* the idle worker that checks on it */
    int briefness;
    uint64_t completed;
    enum executor_state state;
    bool paused;
    bool corked;
    bool deferred_has_turn; /* among jobs of equal priority */

    struct fair_queue queue;
    struct fair_queue expedited;
    struct fair_queue deferred;
    int64_t held_places;
    int64_t held_deferrals;

    GQueue threads[ROLE_COUNT]; /* the latest to take a role comes first */
    struct executor_options options;
    struct executor_hooks hooks;
    unsigned generation; /* of the options that only a new thread can take on */
    uint64_t threads_named;
    uint64_t outsiders_named;
    int largest_pool_size;
    int largest_active;
    uint64_t rejected;

    struct thread_retry retry;
    bool retry_due;
    bool start_failed; /* since the last retry */
    bool failure_logged;
    pthread_cond_t terminated;
};

static inline int count_of(const struct executor *executor, enum role role)
{
    return (int)executor->threads[role].length;
}

static inline int pool_size(const struct executor *executor)
{
    return count_of(executor, ROLE_IDLE) + count_of(executor, ROLE_PROMISED) +
           count_of(executor, ROLE_ACTIVE);
}

static inline int aside_count(const struct executor *executor)
{
    return count_of(executor, ROLE_ASIDE) + count_of(executor, ROLE_REJOINING);
}

/* The size that a pool with work has even when its queue is not full. */
static inline int base_size(const struct executor *executor)
{
    return MAX(executor->options.core_size, 1);
}

static inline int takers(const struct executor *executor)
{
    return executor->paused ? 0 : count_of(executor, ROLE_IDLE);
}

static inline int64_t backlog(const struct executor *executor)
{
    return (int64_t)(executor->queue.length + executor->expedited.length);
}

static inline bool deferred_join_queue(const struct executor *executor)
{
    return executor->options.queue_capacity == INT32_MAX || executor->options.policy == POLICY_DEFER;
}

/* The deferred jobs that a worker may take from where they are. */
static inline int64_t deferred_ready(const struct executor *executor)
{
    return deferred_join_queue(executor) ? 0 : (int64_t)executor->deferred.length;
}

static inline bool has_ready_jobs(const struct executor *executor)
{
    return !executor->paused && backlog(executor) + deferred_ready(executor) > 0;
}

/* The idle workers that deferred jobs leave to the queue. */
static inline int64_t queue_takers(const struct executor *executor)
{
    return MAX(takers(executor) - deferred_ready(executor), 0);
}

/* Places in the queue that are in use. Negative while some idle workers have no job coming. */
static inline int64_t queue_load(const struct executor *executor)
{
    return backlog(executor) + executor->held_places - queue_takers(executor);
}

static inline bool queue_has_room(const struct executor *executor)
{
    return queue_load(executor) < executor->options.queue_capacity;
}

/* Whether any job has yet to reach a thread. */
static inline bool has_waiting_jobs(const struct executor *executor)
{
    return backlog(executor) || executor->deferred.length || executor->held_places ||
           executor->held_deferrals;
}

void executor_lock(struct executor *executor);
/* Also terminates an executor that has drained. */
void executor_unlock(struct executor *executor);
void thread_signal(struct pool_thread *thread);

/* The rest are called under the lock. */
void worker_set_role(struct pool_thread *thread, enum role role);
/* NULL if the limit or the system refuses. */
struct pool_thread *workers_spawn(struct executor *executor, enum role role, bool past_limit);
void workers_retire_all(struct executor *executor, enum role role);
void worker_assign(struct pool_thread *thread, struct job *job);
/* Assigns the job that is next in line, if one may start. */
bool worker_assign_next(struct pool_thread *thread);
/* Whether a member of the pool has to go before its next job. */
bool worker_must_leave(const struct pool_thread *thread);
/* For a member without a job: it becomes idle, or leaves. */
void worker_go_idle(struct pool_thread *thread);
/* Starts up to `count` workers for jobs that no idle worker will take. Returns how many. */
int workers_add(struct executor *executor, int count);
void workers_prestart(struct executor *executor);
void workers_wake_one(struct executor *executor);
/* Wakes nobody for queued jobs. */
void workers_balance_quietly(struct executor *executor);
void workers_balance(struct executor *executor);
void workers_retry(struct thread_retry *retry);
