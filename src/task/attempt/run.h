/*
 * One attempt, from the moment a pool thread takes the task until the outcome is stored.
 *
 * The pool thread makes the run and publishes it in `task->run`. It owns the run until it posts `ended`,
 * except for the fields marked as the loop's. Once `started` is set the loop may also read the others.
 */
#pragma once

#include "model/retry.h"
#include "pool/pool.h"
#include "runner/core/call.h"
#include "task/attempt/slots.h"
#include "task/core/follow_up.h"
#include "task/core/task.h"

enum stop_cause { STOP_NONE, STOP_SHUTDOWN, STOP_TIMEOUT, STOP_CANCEL, STOP_CLAIM_LOST };

struct run {
    struct plugin_call call;
    struct task *task;
    struct pool *pool;
    struct worker *worker;
    const struct settings *settings;
    struct record *record; /* the task's own, or one read from the store; the run's once it has ended */
    struct run_slot *slot;
    size_t weight;
    char thread[THREAD_NAME_SIZE];
    bool outside;
    _Atomic bool started;
    enum call_result result;
    int64_t started_us;
    int64_t started_at;
    int64_t ended_us;
    int64_t ended_at;
    struct message began;
    struct message ended;

    /* The loop's. */
    enum stop_cause cause;
    int64_t stopped_us;
    bool overdue; /* it could not be killed */
    struct timer timer;
    /* Its latest submission that has an ancestor's unique value, which it may not await. */
    uint64_t ancestors_twin;
    GArray *children;    /* the ids of those that are no step's, oldest first */
    uint64_t kept_child; /* a stored step has come after those up to this id, so they outlive the attempt */
    struct child_wait *awaiting;
    GArray *stored_children; /* sorted ids of some that have left the table; read between calls to the loop */
    unsigned children_checked; /* how many of `children` are among those */
    int64_t delay_ms;          /* before the next attempt */
    struct store_write write;
    struct follow_up follow_up;
    char *metadata_texts[2]; /* what the queue's part of `write` points to */
};

/* How a handler's children are submitted and awaited, which is the service's work. */
struct child_operations {
    /* A plugin_call's callbacks. */
    uint64_t (*submit)(struct plugin_call *, const struct record *, GError **);
    GBytes *(*await)(struct plugin_call *, struct child_await *, GError **);
    /* Makes a pending await fail now. */
    void (*stop_awaiting)(struct run *);
    const struct step_keeper *steps;
};

/* The hooks with which a pool runs tasks. */
struct pool_hooks run_pool_hooks(const struct child_operations *children);

/* The task's run once its handler has started, or NULL. */
struct run *task_started_run(struct task *task);
/* For a task that a pool thread has. Asks it to stop, and kills it after `kill-after`. */
void run_stop(struct task *task, enum stop_cause cause);
/* Why it is being stopped or is still running, or NULL. The caller frees it. */
char *run_describe(struct run *run);
/* Cancels the unfinished children that it has submitted since it last stored a step. */
void run_cancel_children(struct run *run);
/* Removes the ids above `id` from `children`, and returns them. NULL if there are none. */
GArray *run_take_children(struct run *run, uint64_t id);
/* Not zeroed. */
struct run *run_allocate(void);
void run_free(struct run *run);

/*
 * For an unfinished task in the table. True if its code has started and has yet to stop: its slot then keeps
 * the cancel through a crash. Otherwise nothing does until the task is final.
 */
bool task_cancel(struct task *task);
/* For any id; harmless if the task is final or unknown. */
void task_cancel_quietly(uint64_t id);

/* Records for pool threads, of tasks that keep none in memory: one read of the store serves the next few. */
void read_ahead_open(struct pool *pool);
void read_ahead_close(struct pool *pool);

/* A pool thread, for a task that it has taken. The record has its payload and logs. */
struct record *read_ahead_get(struct pool *pool, const struct task *task, GError **error);

/* How an attempt ends: what happened is stored, and only then shown and acted on. */
/* Each of these takes over the run. */

/* Applies the retry rules to a run that has ended, and calls outcome_write unless nothing ran. */
void outcome_of_run(struct run *run);
/* Stores its record as it stands, with any follow-up. */
void outcome_write(struct run *run);
/* Finishes the task, or gives it back to its queue. */
void outcome_settle(struct run *run);

/* outcome_write for a record, which it takes over, that no run here has settled. `slot` may be NULL. */
void outcome_store(struct task *task, struct record *record, struct run_slot *slot);

/* A warning for each task that fails for good. Of a flood, each type's first few are named and the rest
 * counted. */
task_observer failure_log_observe;
void failure_log_add(const struct record *record);
/* Logs the counts now. */
void failure_log_flush(void);
