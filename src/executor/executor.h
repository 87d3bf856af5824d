/*
 * A thread pool with the rules of Java's ThreadPoolExecutor. It knows nothing of tasks, I/O or plugins.
 * Any thread may call any function.
 *
 * Admission has two steps, so that the owner can flush a job to disk between them: `executor_reserve` decides
 * and holds the place, then `executor_commit` lets the job start or `executor_release` gives the place back.
 * An idle worker counts as a place, so a job that one is about to take never uses up the queue's capacity.
 */
#pragma once

#include "executor/fair_queue.h"
#include "executor/options.h"

#define THREAD_NAME_SIZE 64

enum executor_state { EXECUTOR_RUNNING, EXECUTOR_SHUTDOWN, EXECUTOR_TIDYING, EXECUTOR_TERMINATED };

struct executor;

/* One thread, as its hooks see it. */
struct worker {
    char name[THREAD_NAME_SIZE]; /* whole; the kernel's copy is shortened to 15 bytes */
    uint64_t serial;             /* never repeats in this process */
    int nice;
    int64_t stack_bytes;
    bool outside; /* runs one caller-runs job and is no member of the pool */
    bool brief;   /* `run` may set it: the job took only microseconds of its own; see workers.c */
    bool goes_on; /* for the `after` hook: it has its next job already */
};

/* Only `run` is required. The functions are not called under the executor's lock. */
struct executor_hooks {
    void *context;
    void (*run)(void *context, struct worker *, struct job *);
    /* The job counts as completed, and its worker as free, before this is called; it may free the job. */
    void (*after)(void *context, struct worker *, struct job *);
    void (*thread_ends)(void *context, struct worker *);
    void (*terminated)(void *context);
    const struct job_grouping *grouping; /* called under the lock */
};

struct executor *executor_new(const struct executor_options *options, const struct executor_hooks *hooks);
/* Only after `executor_shutdown`. Waits until its threads have left it. */
void executor_free(struct executor *executor);
/* All options in one step. No job is dropped or interrupted. */
void executor_configure(struct executor *executor, const struct executor_options *options);
/* For all executors together. Each may always have one thread. */
void executor_limit_threads(int limit);

enum verdict {
    VERDICT_ADMITTED,    /* holds a thread or a place in the queue */
    VERDICT_CALLER_RUNS, /* holds a thread outside the pool */
    VERDICT_DEFERRED,    /* will wait for room */
    VERDICT_EVICTS,      /* holds the place of *victim, which has left the queue */
    VERDICT_DISCARDED,   /* this and the next three hold nothing */
    VERDICT_REJECTED,
    VERDICT_NO_THREAD, /* the pool has no thread and the system gives none */
    VERDICT_SHUT_DOWN,
};

enum verdict executor_reserve(struct executor *executor, struct job *job, struct job **victim);
/* Holds even if the executor was shut down in between: a reservation keeps it from terminating. */
void executor_commit(struct executor *executor, struct job *job);
/* `victim`, if not NULL, goes back to the head of the queue. */
void executor_release(struct executor *executor, struct job *job, struct job *victim);
/* Bypasses the rejection policy, and takes no room from jobs that it applies to. False once shut down. */
bool executor_enqueue(struct executor *executor, struct job *job);
/* Takes back a job that is queued or waits for room. False if a worker has it or had it. */
bool executor_remove(struct executor *executor, struct job *job);
/* Takes back the unstarted jobs that `wanted` picks (NULL: all). `wanted` is called under the lock. */
GPtrArray *executor_remove_if(struct executor *executor, bool (*wanted)(struct job *));

enum job_place { JOB_ABSENT, JOB_RESERVED, JOB_DEFERRED, JOB_QUEUED, JOB_TAKEN };
enum job_place executor_place(struct executor *executor, const struct job *job);

/* While corked, new jobs wake no worker unless the queue fills, so a burst costs one wake-up. No nesting. */
void executor_cork(struct executor *executor);
void executor_uncork(struct executor *executor);

/* A paused executor queues jobs and starts none. */
void executor_pause(struct executor *executor, bool paused);
/* Starts up to `count` more workers for queued jobs, within max-size. Returns how many. */
int executor_grow(struct executor *executor, int count);

/*
 * For a job that waits for another. `executor_expedite` puts a queued or deferred job ahead of all others,
 * and lets it have a thread even past the limit for all executors. From `executor_step_aside`, which any
 * thread may call, the worker counts neither as active nor as one of the pool, so another can take its place.
 * The worker itself calls `executor_rejoin`, which blocks until it has a place again, ahead of queued jobs.
 */
void executor_expedite(struct executor *executor, struct job *job);
void executor_step_aside(struct executor *executor, struct worker *worker);
void executor_rejoin(struct executor *executor, struct worker *worker);

/* Queued and deferred jobs still run. */
void executor_shutdown(struct executor *executor);

struct executor_stats {
    enum executor_state state;
    bool paused;
    int pool_size;
    int largest_pool_size;
    int active; /* with the jobs that idle workers are about to take, which `queued` leaves out */
    int largest_active;
    int aside;   /* workers that have stepped aside */
    int outside; /* caller-runs jobs now */
    int64_t queued;
    int64_t queue_remaining;
    int64_t deferred;
    int64_t room; /* how many more jobs would start at once, on idle workers or on new ones up to max-size */
    uint64_t completed;
    uint64_t rejected; /* each use of the policy */
};

void executor_read_stats(struct executor *executor, struct executor_stats *stats);
const char *executor_state_name(enum executor_state state);

/* These call back under the lock. `job` is NULL for an idle worker. */
void executor_each_worker(struct executor *executor,
                          void (*visit)(const struct worker *, struct job *job, void *context),
                          void *context);
/* Visits the next expedited, queued and deferred jobs by turns, while `visit` returns true. */
void executor_look_ahead(struct executor *executor, bool (*visit)(struct job *job, void *context),
                         void *context);
