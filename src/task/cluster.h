/*
 * This daemon as one node on a shared store. There the table is the queue: a durable task is in this node's
 * memory only from its claim until the outcome of that attempt is stored. The database applies the gates that
 * span nodes (time, parents, key, limits, pause); what an attempt's end means is decided here, as always.
 *
 * With a private store none of this is called but `cluster_each_node`, which then visits nothing.
 */
#pragma once

#include "store/store.h"
#include "task/engine.h"
#include "task/pool.h"

bool cluster_start(GError **error);
/* The settings, a pool's sizes or the handlers on offer have changed. */
void cluster_publish(void);
/* Claim nothing more but the children that running tasks await, and keep the leases. */
void cluster_stop_claiming(void);
void cluster_close(void);

const char *cluster_node_name(void);
/* The executor that another node has published for a type, interned, or NULL if none has the type. */
const char *cluster_executor_of(const char *type);
/* A pool may have room, or a write of this node's may have made a task ready. */
void cluster_look_for_work(void);

/*
 * While an id is watched, `waiters_ended_elsewhere` is called for it soon after that task or batch is final
 * or gone, even if it already is. Each watch is undone by one unwatch.
 */
void cluster_watch(uint64_t id);
void cluster_unwatch(uint64_t id);

/* Ends a task that this node does not hold, or has its node stop it. `changed` is false if it was final. */
void cluster_cancel(uint64_t id, void (*done)(bool changed, const GError *, void *context), void *context);

/*
 * A claimed task awaits `child`: it gives up its place under `concurrency`, and the child goes ahead of all
 * other tasks. Call it once the child's insert is done. `cluster_rejoin` calls back when the task has its
 * place again, perhaps before it returns. `cluster_forget_aside` is for an attempt that ends in between.
 */
void cluster_step_aside(uint64_t id, uint64_t child);
void cluster_rejoin(uint64_t id, void (*rejoined)(void *context), void *context);
void cluster_forget_aside(uint64_t id);
/* Whether its parent has stepped aside on this node. */
bool cluster_is_awaited(const struct record *child);

/* Replaces the counts of durable tasks with the whole cluster's, as last seen. `stats` holds the others. */
void cluster_add_stats(struct engine_stats *stats);
/* Adds the tasks that are ready and unclaimed for this executor in the whole cluster, as last seen. */
void cluster_add_queue(const struct pool *pool, struct executor_stats *stats);

struct node_status {
    const char *name;
    bool self;
    bool alive;
    int64_t started_at;
    int64_t seen_at;
    uint64_t running;
};

void cluster_each_node(void (*visit)(const struct node_status *, void *context), void *context);

/* What the rest of the task layer offers in return. */

/*
 * Runs a claimed task, taking over its record, which has its payload, logs and fence. `lost`, if not NULL, is
 * the attempt of a node whose lease ran out; what it owns is taken over too.
 */
void task_run_claimed(struct record *record, struct attempt *lost);
/* Gives back the claimed tasks that stand in this pool's queue and have not started. */
void task_give_back_queued(struct pool *pool);
/* Another node has claimed it: stop the work, and store nothing. */
void task_claim_lost(uint64_t id, uint64_t fence);
/* Someone has cancelled it through another node. */
void task_cancel_claimed(uint64_t id);
void waiters_ended_elsewhere(uint64_t id);
/* All notes as they now stand, after any has changed. Borrowed. */
void engine_notes_changed(GHashTable *notes);
