/*
 * This daemon as one node on a shared store. There the store is the queue: a durable task is in this node's
 * memory only from its claim until the outcome of that attempt is stored. The database applies the gates that
 * span nodes (time, parents, key, limits, pause); what an attempt's end means is decided here, as always.
 *
 * Until `cluster_start`, and so with a private store, the functions after it do nothing.
 */
#pragma once

#include "pool/pool.h"
#include "store/shared.h"
#include "task/core/queue.h"

extern const struct queue_operations cluster_queue;

task_observer cluster_observe;
bool cluster_check_pool(const struct pool *pool, const struct executor_options *options, GError **error);
/* Makes this daemon a node. `slots` are those that its folder's last daemon left. */
bool cluster_recover(GHashTable *slots, GError **error);
/*
 * `metadata_changed` borrows all metadata, as it was some time after `asked_us`, whenever it has changed. If
 * it returns false it is read again.
 */
bool cluster_start(bool (*metadata_changed)(GHashTable *metadata, int64_t asked_us), GError **error);

/* `changed` borrows what store_get_schedules gave, some time after `asked_us`, for all since `revision`. */
void cluster_follow_schedules(uint64_t revision,
                              void (*changed)(const GPtrArray *schedules, bool whole, int64_t asked_us));

/* The settings, a pool or the handlers on offer have changed. */
void cluster_publish(void);
/* A pool may have room, or a write of this node's may have made a task ready. */
void cluster_look_for_work(void);
void cluster_close(void);

/* Adds the tasks that are ready and unclaimed for this executor in the whole cluster, as last seen, and their
 * wait. */
void cluster_add_queue(const struct pool *pool, struct executor_stats *stats, int64_t *head_wait_us);

/* What this node has been failing to do for some seconds, or NULL. Valid until the loop's next turn. */
const char *cluster_problem(void);
void cluster_each_node(void (*visit)(const struct node_status *, void *context), void *context);
