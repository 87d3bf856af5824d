/* What this node knows of the rest of the cluster: types, notes, counts, and the ends of watched tasks. */
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "task/cluster_parts.h"
#include "task/outcome.h"
#include "task/pools.h"

/* Counting reads whole tables, so it gets a small share of the database's time however large they are. */
#define COUNT_REST_US 100000
#define COUNT_REST_FACTOR 50
#define PRUNE_REST_US 1000000

static GHashTable *types;
static struct census *census;
static GHashTable *watched; /* how often, by id */

/* Shared with the chores' threads. */
static struct {
    GHashTable *types;
    GHashTable *notes;
    int64_t notes_asked_us;
    struct census *census;
    GArray *watched;
    GArray *ended;
    int64_t prune_again_ms;
} fetched;

static bool fetch_types(GError **error)
{
    fetched.types = shared_types(cluster_store(), error);
    return fetched.types != NULL;
}

static void take_types(bool worked)
{
    if (!worked)
        return;
    g_clear_pointer(&types, g_hash_table_unref);
    types = g_steal_pointer(&fetched.types);
}

static struct chore reading_types = {
    .name = "read the cluster's types", .thread = CHORES_NEWS, .work = fetch_types, .done = take_types};

const char *cluster_executor_of(const char *type)
{
    return types ? g_hash_table_lookup(types, type) : NULL;
}

static bool fetch_notes(GError **error)
{
    fetched.notes_asked_us = clock_steady_us();
    fetched.notes = store_get_notes(cluster_store(), error);
    return fetched.notes != NULL;
}

static struct chore reading_notes;

static void take_notes(bool worked)
{
    g_autoptr(GHashTable) notes = g_steal_pointer(&fetched.notes);
    const int64_t ask_again_ms = 10;
    if (worked && pools_paused_since(fetched.notes_asked_us))
        chore_request_after(&reading_notes, ask_again_ms);
    else if (worked)
        engine_notes_changed(notes);
}

static struct chore reading_notes = {
    .name = "read pauses and schedules", .thread = CHORES_NEWS, .work = fetch_notes, .done = take_notes};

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
    for (guint i = 0; worked && i < ended->len; i++)
        if (g_hash_table_contains(watched, &g_array_index(ended, uint64_t, i)))
            waiters_ended_elsewhere(g_array_index(ended, uint64_t, i));
}

static struct chore watching = {.name = "look for tasks that have ended",
                                .thread = CHORES_NEWS,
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
    chore_request(&watching);
}

void cluster_unwatch(uint64_t id)
{
    count_watch(id, -1);
}

static struct chore counting;
static struct chore pruning;

static bool fetch_census(GError **error)
{
    fetched.census = shared_census(cluster_store(), error);
    return fetched.census != NULL;
}

static void take_census(bool worked)
{
    if (!worked)
        return;
    bool moved =
        census && memcmp(census->unfinished, fetched.census->unfinished, sizeof census->unfinished) != 0;
    census_free(census);
    census = g_steal_pointer(&fetched.census);
    if (!moved)
        return;
    /* Claims, which make no news, may follow; and the store may have outgrown its size. */
    chore_request(&counting);
    chore_request(&pruning);
}

static struct chore counting = {.name = "count the cluster's tasks",
                                .thread = CHORES_UPKEEP,
                                .work = fetch_census,
                                .done = take_census,
                                .rest_us = COUNT_REST_US,
                                .rest_factor = COUNT_REST_FACTOR};

void cluster_add_stats(struct engine_stats *stats)
{
    if (!census)
        return;
    for (int state = 0; state < STATE_SUCCEEDED; state++)
        stats->unfinished[state] += census->unfinished[state];
    if (census->oldest_submitted_at)
        stats->oldest_age_ms = MAX(stats->oldest_age_ms, clock_wall_ms() - census->oldest_submitted_at);
}

void cluster_add_queue(const struct pool *pool, struct executor_stats *stats)
{
    if (!census)
        return;
    stats->queued += (int64_t)GPOINTER_TO_SIZE(g_hash_table_lookup(census->queued, pool->name));
    stats->deferred += (int64_t)GPOINTER_TO_SIZE(g_hash_table_lookup(census->deferred, pool->name));
}

void cluster_each_node(void (*visit)(const struct node_status *, void *context), void *context)
{
    for (guint i = 0; census && i < census->peers->len; i++) {
        const struct peer *peer = &g_array_index(census->peers, struct peer, i);
        visit(&(struct node_status){peer->name, peer->self, peer->alive, peer->started_at, peer->seen_at,
                                    peer->running},
              context);
    }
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
    chore_request_after(&pruning, fetched.prune_again_ms);
}

static struct chore pruning = {.name = "prune finished tasks",
                               .thread = CHORES_UPKEEP,
                               .work = prune,
                               .done = pruned,
                               .rest_us = PRUNE_REST_US,
                               .rest_factor = COUNT_REST_FACTOR};

void view_hear(enum news news)
{
    if (news & NEWS_NODES)
        chore_request(&reading_types);
    if (news & NEWS_NOTES)
        chore_request(&reading_notes);
    if (news & NEWS_ENDED)
        chore_request(&watching);
    if (news & (NEWS_ENDED | NEWS_NODES))
        chore_request(&pruning);
    chore_request(&counting);
}

bool view_load(GError **error)
{
    types = shared_types(cluster_store(), error);
    census = types ? shared_census(cluster_store(), error) : NULL;
    return census != NULL;
}

void view_close(void)
{
    GHashTable **tables[] = {&types, &watched, &fetched.types, &fetched.notes};
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++)
        g_clear_pointer(tables[i], g_hash_table_unref);
    g_clear_pointer(&fetched.watched, g_array_unref);
    g_clear_pointer(&fetched.ended, g_array_unref);
    g_clear_pointer(&fetched.census, census_free);
    g_clear_pointer(&census, census_free);
}

struct cancellation {
    struct store_write write;
    void (*done)(bool changed, const GError *, void *context);
    void *context;
};

static void cancelled(struct store_write *write, enum write_result result)
{
    g_autofree struct cancellation *cancellation = CONTAINER_OF(write, struct cancellation, write);
    g_autoptr(GError) error = NULL;
    if (result != WRITE_DONE && result != WRITE_CONFLICT)
        error_set(&error, result == WRITE_UNSETTLED ? ERROR_UNSETTLED : ERROR_UNAVAILABLE,
                  "the store cannot be written now; try again later");
    cancellation->done(result == WRITE_DONE, error, cancellation->context);
}

void cluster_cancel(uint64_t id, void (*done)(bool changed, const GError *, void *context), void *context)
{
    struct cancellation *cancellation = g_new(struct cancellation, 1);
    *cancellation = (struct cancellation){.write = {.done = cancelled,
                                                    .count = 1,
                                                    .changes = {{.kind = CHANGE_END,
                                                                 .id = id,
                                                                 .state = STATE_CANCELLED,
                                                                 .text = CANCELLED_BY_REQUEST}}},
                                          .done = done,
                                          .context = context};
    store_write(cluster_store(), &cancellation->write);
}
