/* What this node knows of the rest of the cluster: types, metadata, counts, and the ends of watched tasks. */
#include <string.h>

#include "base/clock.h"
#include "task/cluster/internal.h"
#include "task/core/task_type.h"
#include "task/query/lookup.h"
#include "task/query/stats.h"

/* Counting may read whole queues, so it gets a small share of the database's time however long they are. */
#define COUNT_REST_US 100000
#define COUNT_REST_FACTOR 50
#define PRUNE_REST_US 1000000
/* Merging costs far less than the statements that it follows, so with this it keeps up with them. */
#define MERGE_REST_FACTOR 4

static bool (*on_metadata_changed)(GHashTable *metadata, int64_t asked_us);
static GArray *counts, *nodes; /* as last seen */
static int64_t counted_us;
static GHashTable *watched; /* how often, by id */

/* Shared with the jobs' threads. */
static struct {
    GHashTable *types;
    GHashTable *metadata;
    int64_t metadata_asked_us;
    GArray *counts, *nodes;
    int64_t counts_asked_us;
    GArray *watched;
    GArray *ended;
    int64_t prune_again_ms;
} fetched;

static bool fetch_types(GError **error)
{
    fetched.types = shared_types(cluster_store(), error);
    return fetched.types != NULL;
}

static void publish_type(void *name, void *executor, UNUSED void *context)
{
    task_type_get(name)->remote_executor = executor;
}

static void take_types(bool worked)
{
    g_autoptr(GHashTable) types = g_steal_pointer(&fetched.types);
    if (!worked)
        return;
    for (unsigned i = 0; i < task_types_all()->len; i++)
        ((struct task_type *)task_types_all()->pdata[i])->remote_executor = NULL;
    g_hash_table_foreach(types, publish_type, NULL);
}

static struct db_job reading_types = {
    .name = "read the cluster's types", .thread = DB_THREAD_WATCH, .work = fetch_types, .done = take_types};

static bool fetch_metadata(GError **error)
{
    fetched.metadata_asked_us = clock_steady_us();
    fetched.metadata = store_get_metadata(cluster_store(), error);
    return fetched.metadata != NULL;
}

static struct db_job reading_metadata;

static void take_metadata(bool worked)
{
    g_autoptr(GHashTable) metadata = g_steal_pointer(&fetched.metadata);
    const int64_t ask_again_ms = 10;
    if (worked && !on_metadata_changed(metadata, fetched.metadata_asked_us))
        db_job_request_after(&reading_metadata, ask_again_ms);
}

static struct db_job reading_metadata = {
    .name = "read the pauses", .thread = DB_THREAD_WATCH, .work = fetch_metadata, .done = take_metadata};

static bool gather_watched(void)
{
    if (!watched || g_hash_table_size(watched) == 0)
        return false;
    fetched.watched = fetched.watched ? g_array_set_size(fetched.watched, 0) : ids_new();
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, watched);
    for (void *id; g_hash_table_iter_next(&iterator, &id, NULL);)
        g_array_append_vals(fetched.watched, id, 1);
    return true;
}

static bool fetch_ended(GError **error)
{
    fetched.ended = shared_ended(cluster_store(), fetched.watched, error);
    return fetched.ended != NULL;
}

static void tell_waiters(bool worked)
{
    g_autoptr(GArray) ended = g_steal_pointer(&fetched.ended);
    for (guint i = 0; worked && i < ended->len; i++) {
        uint64_t id = g_array_index(ended, uint64_t, i);
        /* If it ended here, the outcome's own write will say so. */
        if (!table_find(id))
            waiters_wake(id, NULL);
    }
}

static struct db_job watching = {.name = "look for tasks that have ended",
                                 .thread = DB_THREAD_WATCH,
                                 .prepare = gather_watched,
                                 .work = fetch_ended,
                                 .done = tell_waiters};

static void count_watch(uint64_t id, int change)
{
    if (!watched)
        watched = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    int count = GPOINTER_TO_INT(g_hash_table_lookup(watched, &id)) + change;
    if (count > 0)
        g_hash_table_insert(watched, g_memdup2(&id, sizeof id), GINT_TO_POINTER(count));
    else
        g_hash_table_remove(watched, &id);
}

void cluster_watch(uint64_t id)
{
    count_watch(id, 1);
    db_job_request(&watching);
}

void cluster_unwatch(uint64_t id)
{
    count_watch(id, -1);
}

static struct db_job counting;
static struct db_job pruning;

#define FOR_COUNTS(count)                                                       \
    for (const struct task_count *count = counts ? (void *)counts->data : NULL, \
                                 *end = count ? count + counts->len : NULL;     \
         count != end; count++)

static bool fetch_counts(GError **error)
{
    fetched.counts_asked_us = clock_steady_us();
    fetched.counts =
        g_array_set_size(fetched.counts ?: g_array_new(false, false, sizeof(struct task_count)), 0);
    fetched.nodes =
        g_array_set_size(fetched.nodes ?: g_array_new(false, false, sizeof(struct node_status)), 0);
    return shared_count(cluster_store(), fetched.counts, fetched.nodes, error);
}

static void take_counts(bool worked)
{
    if (!worked)
        return;
    g_autoptr(GArray) former = counts;
    g_clear_pointer(&nodes, g_array_unref);
    counts = g_steal_pointer(&fetched.counts);
    nodes = g_steal_pointer(&fetched.nodes);
    counted_us = fetched.counts_asked_us;
    if (former && former->len == counts->len &&
        (!counts->len || memcmp(former->data, counts->data, counts->len * sizeof(struct task_count)) == 0))
        return;
    for (unsigned i = 0; i < task_types_all()->len; i++)
        ((struct task_type *)task_types_all()->pdata[i])->remote_without_handler = 0;
    FOR_COUNTS(count)
    {
        if (count->wait == WAIT_TYPE) {
            task_type_get(count->type)->remote_without_handler += (uint64_t)count->tasks;
            typos_warn_soon();
        }
    }
    /* Claims, which notify nobody, may follow; and the store may have outgrown its size. */
    db_job_request(&counting);
    db_job_request(&pruning);
}

static struct db_job counting = {.name = "count the cluster's tasks",
                                 .thread = DB_THREAD_UPKEEP,
                                 .work = fetch_counts,
                                 .done = take_counts,
                                 .rest_us = COUNT_REST_US,
                                 .rest_factor = COUNT_REST_FACTOR};

static bool merge_counts(GError **error)
{
    return shared_merge_counts(cluster_store(), error);
}

static struct db_job merging = {.name = "merge the counts of tasks",
                                .thread = DB_THREAD_UPKEEP,
                                .work = merge_counts,
                                .rest_us = COUNT_REST_US,
                                .rest_factor = MERGE_REST_FACTOR};

void cluster_add_stats(struct engine_stats *stats)
{
    int64_t now = clock_wall_ms();
    FOR_COUNTS(count)
    {
        stats->unfinished[count->state] += (uint64_t)count->tasks;
        stats->oldest_age_ms = MAX(stats->oldest_age_ms, now - count->oldest_submitted_at);
    }
}

static bool waits_for_room(const struct task_count *count)
{
    return count->wait == WAIT_ROOM || count->wait == WAIT_PAUSED_ROOM;
}

static enum hold hold_of(const struct task_count *count)
{
    if (count->state == STATE_QUEUED || count->state == STATE_RUNNING || waits_for_room(count))
        return HOLD_NONE;
    switch (count->wait) {
    case WAIT_TIME:
        return HOLD_TIME;
    case WAIT_SLEEP:
    case WAIT_SIGNAL:
    case WAIT_CHILDREN:
        return HOLD_SUSPENDED;
    case WAIT_PARENT:
    case WAIT_PARENT_END:
        return HOLD_PARENTS;
    case WAIT_KEY:
    case WAIT_KEY_HELD:
    case WAIT_TWIN:
        return HOLD_KEY;
    case WAIT_TYPE:
    case WAIT_HANDLER:
    case WAIT_NODE:
        return HOLD_HANDLER;
    case WAIT_CONCURRENCY:
    case WAIT_RATE:
    case WAIT_GROUP_CONCURRENCY:
    case WAIT_GROUP_RATE:
        return HOLD_LIMIT;
    default:
        return HOLD_OTHER;
    }
}

void cluster_add_backlog(GArray *backlog)
{
    FOR_COUNTS(count)
    {
        struct backlog_part part = {count->type, count->executor, hold_of(count), (uint64_t)count->tasks};
        g_array_append_val(backlog, part);
    }
}

void cluster_add_queue(const struct pool *pool, struct executor_stats *stats, int64_t *head_wait_us)
{
    FOR_COUNTS(count)
    {
        if (count->executor != pool->name || (count->state != STATE_QUEUED && !waits_for_room(count)))
            continue;
        *(waits_for_room(count) ? &stats->deferred : &stats->queued) += count->tasks;
        *head_wait_us = MAX(*head_wait_us, (clock_wall_ms() - count->ready_since) * 1000);
    }
    if (counts && pool->settings.durable)
        stats->queue_remaining = MAX(pool->settings.options.queue_capacity - stats->queued, 0);
}

bool cluster_may_hold_keys(const struct pool *pool)
{
    FOR_COUNTS(count)
    if (count->executor == pool->name)
        return true;
    return pool->key_stored_by_us > counted_us;
}

void cluster_each_node(void (*visit)(const struct node_status *, void *context), void *context)
{
    for (guint i = 0; nodes && i < nodes->len; i++)
        visit(&g_array_index(nodes, struct node_status, i), context);
}

static bool prune(GError **error)
{
    return shared_prune(cluster_store(), &fetched.prune_again_ms, error);
}

static void pruned(bool worked)
{
    if (!worked)
        return;
    static int64_t first_step_rest_us;
    int64_t now = clock_steady_us();
    /* The steps of one round follow at once; the rest that they earn comes after the last. */
    first_step_rest_us = first_step_rest_us ?: pruning.rests_until_us - now;
    pruning.rests_until_us = fetched.prune_again_ms == 0 ? now : now + first_step_rest_us;
    if (fetched.prune_again_ms != 0)
        first_step_rest_us = 0;
    db_job_request_after(&pruning, fetched.prune_again_ms);
}

static struct db_job pruning = {.name = "prune finished tasks",
                                .thread = DB_THREAD_UPKEEP,
                                .work = prune,
                                .done = pruned,
                                .rest_us = PRUNE_REST_US,
                                .rest_factor = COUNT_REST_FACTOR};

void watches_notify(enum notification notified)
{
    if (notified & NOTIFY_NODES)
        db_job_request(&reading_types);
    if (notified & NOTIFY_METADATA)
        db_job_request(&reading_metadata);
    if (notified & NOTIFY_ENDED)
        db_job_request(&watching);
    if (notified & (NOTIFY_ENDED | NOTIFY_NODES))
        db_job_request(&pruning);
    db_job_request(&merging);
    db_job_request(&counting);
}

bool watches_load(bool (*metadata_changed)(GHashTable *, int64_t), GError **error)
{
    on_metadata_changed = metadata_changed;
    if (!fetch_types(error) || !fetch_counts(error))
        return false;
    take_types(true);
    take_counts(true);
    return true;
}
