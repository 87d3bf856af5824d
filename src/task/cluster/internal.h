/* What the cluster's files share. */
#pragma once

#include "store/shared.h"
#include "task/cluster/cluster.h"
#include "task/cluster/db_job.h"
#include "task/core/dispatch.h"

/* For the jobs' threads, which may not call engine_store. */
struct store *cluster_store(void);

/* How many tasks the pool runs at once when there is work to claim. */
int claims_threads(const struct pool *pool);

/* Each part asks the database again for whatever may have changed. */
void claims_notify(enum notification notified);
void permits_notify(enum notification notified);
void watches_notify(enum notification notified);
void feed_notify(enum notification notified);
void gather_notify(enum notification notified);

/*
 * Runs a claimed task, taking over its record, which has its payload, logs and fence. `lost`, if not NULL, is
 * the attempt of a node whose lease ran out; what it owns is taken over too.
 */
void claims_run(struct record *record, struct attempt *lost, int64_t waited_ms);
/* Returns a claimed task that is in no pool's queue to the store. */
void claims_give_back(struct task *task);
/* Another node has claimed it: stop the work, and store nothing. */
void claims_lose(uint64_t id, uint64_t fence);
/* The store says that it has been cancelled. Harmless unless this node has it. */
void claims_cancel(uint64_t id);

/* The queue's operations that other files have. */
void permits_begin_await(uint64_t id, uint64_t child);
void permits_end_await(uint64_t id);
void permits_regain(struct task *task, struct message *granted);
void permits_cancel_regain(struct task *task, struct message *granted);
void feed_refresh(struct message *done);
void cluster_watch(uint64_t id);
void cluster_unwatch(uint64_t id);
bool cluster_may_hold_keys(const struct pool *pool);
void cluster_add_backlog(GArray *backlog);
void cluster_add_stats(struct engine_stats *stats);

bool permits_is_awaiting(uint64_t id);
/* The tasks that await a child now, as uint64_t. */
GArray *permits_awaiting(void);
bool permits_any_awaiting(void);
/* Tasks have been claimed. */
void progress_report_soon(void);
/* Blocks. */
bool watches_load(bool (*metadata_changed)(GHashTable *, int64_t), GError **error);

/* After `db_jobs_stop`. */
void claims_close(void);

static inline GArray *ids_new(void)
{
    return g_array_new(FALSE, FALSE, sizeof(uint64_t));
}
