/*
 * Where a task waits until a pool thread takes it. There are two queues: local/ keeps its tasks in the table
 * and applies the gates itself; cluster/ leaves both to a shared store, and has a task only while it is
 * claimed. Memory-only tasks always use the first, and durable ones whichever the daemon was started with.
 */
#pragma once

#include "model/wait_reason.h"
#include "task/core/state.h"
#include "task/core/task.h"

struct admission;
struct engine_stats;
struct pool;

#define TWIN_UNSETTLED UINT64_MAX

/* Members marked with a question mark may be NULL; call those that return nothing with QUEUE_CALL. */
struct queue_operations {
    /* The states that the store tells truly, as a filter's bits. For the others, the table does. */
    unsigned stored_states;
    /* How far the clocks of those who use it may differ, and whether this daemon's is the only one. */
    int64_t clock_slack_ms;
    /* A pool grows while there is work, whatever its `growth`. */
    bool grows_first;
    bool has_one_clock;
    /* Delivers `done` once this daemon has what others have stored of schedules so far, or cannot get it. */
    void (*refresh_schedules)(struct message *done);
    /* ? For metadata about something that has left this daemon's configuration. */
    void (*forget_metadata)(const char *name);

    /*
     * ? The oldest unfinished task with the record's unique value, or 0. If that is not stored yet and
     * `again` is given: TWIN_UNSETTLED, and `again` is delivered once it is worth asking again.
     */
    uint64_t (*find_twin)(const struct record *, struct message *again);
    /* ? A stand-in that has the unique value while a retry is being stored; end it with task_free. */
    struct task *(*reserve_unique)(const struct record *);

    /* Before a submission's flush: holds what its tasks need, and sets its verdict. */
    bool (*reserve)(struct admission *, GError **);
    /* ? Lets a single task that no executor has judged be found and cancelled before its flush. */
    void (*show_unstored)(struct admission *);
    /* ? After the flush, or in place of it. */
    void (*commit)(struct admission *);
    void (*release)(struct admission *);
    /* ? Takes up a follow-up, or a task that is retried by hand, once it is stored. */
    void (*adopt)(const struct record *, bool durable);

    /* Takes a task in STAGE_MOVING to its next stage. */
    void (*advance)(struct task *);
    /* ? Takes it out of the gate that it waits at. */
    void (*leave_gate)(struct task *);
    /* ? Says what that gate waits for. `at` comes in as the record's due time. */
    void (*explain_gate)(struct task *, struct wait_reason *);
    /* ? A handler waits for it, so it goes ahead of the others. */
    void (*expedite)(struct task *);

    /* ? On the pool thread, before the handler is called. */
    void (*before_run)(struct run *);
    /* ? The run counts as started, and gives up its permit under `concurrency`. Both may be repeated. */
    void (*started)(struct run *);
    void (*release_permit)(struct task *);
    /* For a parent whose child has ended: delivers `granted` once it has a permit again, unless cancelled. */
    void (*regain_permit)(struct task *, struct message *granted);
    void (*cancel_regain)(struct task *, struct message *granted);
    /* Adds the queue's own part to the record and the write of an outcome. */
    void (*add_to_outcome)(struct run *);
    /* Takes over a run in which nothing ran. */
    void (*put_back)(struct run *);
    /* For an outcome that is stored and not final. Takes over the record, which may be NULL. */
    void (*requeue)(struct task *, struct record *, int64_t delay_ms);

    /* ? The rest are for a queue whose unfinished tasks need not be in the table. */
    void (*cancel)(uint64_t id, void (*done)(bool changed, const GError *, void *context), void *context);
    /* Its waiters are woken soon after that task or batch is final or gone, even if it already is. */
    void (*watch)(uint64_t id);
    void (*unwatch)(uint64_t id);
    /* A running task, of any queue, has begun or ceased to await a child. */
    void (*begin_await)(uint64_t parent, uint64_t child);
    void (*end_await)(uint64_t parent);
    /* Whether tasks of a pool that is memory-only now may still be stored, and so be ahead in their keys. */
    bool (*may_hold_keys)(const struct pool *);
    /* Blocks. Owned struct group_count, in no order, among them the `limit` with most waiting. NULL is any
     * type. */
    GPtrArray *(*read_groups)(const char *type, size_t limit, GError **);
    void (*add_stats)(struct engine_stats *);
    /* Appends struct backlog_part. */
    void (*add_backlog)(GArray *);
};

#define QUEUE_CALL(queue, operation, ...) ((queue)->operation ? (queue)->operation(__VA_ARGS__) : (void)0)

static inline const struct queue_operations *queue_for(bool durable)
{
    return durable ? engine.durable_queue : engine.memory_queue;
}

static inline const struct queue_operations *task_queue(const struct task *task)
{
    return queue_for(task->durable);
}
