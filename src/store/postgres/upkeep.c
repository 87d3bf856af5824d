/* The slow jobs: counting and pruning. */
#include "store/postgres/postgres.h"

void census_free(struct census *census)
{
    if (!census)
        return;
    for (guint i = 0; i < census->peers->len; i++)
        g_free(g_array_index(census->peers, struct peer, i).name);
    g_array_unref(census->peers);
    g_hash_table_unref(census->queued);
    g_hash_table_unref(census->deferred);
    g_free(census);
}

enum {
    COUNTED_EXECUTOR,
    COUNTED_STATE,
    COUNTED_NODE,
    COUNTED_TASKS,
    COUNTED_OLDEST,
    COUNTED_BYTES,
    COUNTED_DEFERRED
};

static int64_t add_counts(struct census *census, const PGresult *counts, int64_t *bytes)
{
    int64_t total = 0;
    for (struct row row = {counts, 0}; row.number < PQntuples(counts); row.number++) {
        int64_t state = cell_number(row, COUNTED_STATE), tasks = cell_number(row, COUNTED_TASKS);
        int64_t oldest = cell_number(row, COUNTED_OLDEST);
        census->unfinished[state] += (uint64_t)tasks;
        census->oldest_submitted_at = total == 0 ? oldest : MIN(oldest, census->oldest_submitted_at);
        total += tasks;
        *bytes += cell_number(row, COUNTED_BYTES) + tasks * ROW_BYTES;
        char *executor = (char *)g_intern_string(cell_data(row, COUNTED_EXECUTOR));
        if (state == STATE_QUEUED)
            g_hash_table_insert(census->queued, executor, GSIZE_TO_POINTER(tasks));
        if (state == STATE_WAITING)
            g_hash_table_insert(census->deferred, executor,
                                GSIZE_TO_POINTER(cell_number(row, COUNTED_DEFERRED)));
    }
    return total;
}

static void add_peers(struct census *census, const PGresult *nodes, const PGresult *counts, int self)
{
    enum { ID, NAME, ALIVE, STARTED_AT, SEEN_AT };
    for (struct row row = {nodes, 0}; row.number < PQntuples(nodes); row.number++) {
        struct peer peer = {.name = g_strdup(cell_data(row, NAME)),
                            .self = cell_number(row, ID) == self,
                            .alive = cell_number(row, ALIVE),
                            .started_at = cell_number(row, STARTED_AT),
                            .seen_at = cell_number(row, SEEN_AT)};
        for (struct row count = {counts, 0}; count.number < PQntuples(counts); count.number++)
            if (cell_number(count, COUNTED_NODE) == cell_number(row, ID))
                peer.running += (uint64_t)cell_number(count, COUNTED_TASKS);
        g_array_append_val(census->peers, peer);
    }
}

struct census *shared_census(struct store *store, GError **error)
{
    struct postgres *postgres = postgres_of(store_backend(store));
    int64_t estimate = postgres->unfinished, estimated_bytes = postgres->unfinished_bytes, bytes = 0;
    g_autoptr(PGresult) counts = link_run(&postgres->pruner, "SELECT * FROM taskd.census()", NULL, error);
    if (!counts)
        return NULL;
    g_autoptr(PGresult) nodes = link_run(&postgres->pruner,
                                         "SELECT id, name, alive, started_at, seen_at FROM taskd.node "
                                         "WHERE NOT stopped AND seen_at > taskd.now() - 86400000 ORDER BY id",
                                         NULL, error);
    if (!nodes)
        return NULL;
    struct census *census = g_new0(struct census, 1);
    census->queued = g_hash_table_new(NULL, NULL);
    census->deferred = g_hash_table_new(NULL, NULL);
    census->peers = g_array_new(FALSE, FALSE, sizeof(struct peer));
    /* What this node has written meanwhile stays counted. */
    postgres->unfinished += add_counts(census, counts, &bytes) - estimate;
    postgres->unfinished_bytes += bytes - estimated_bytes;
    add_peers(census, nodes, counts, postgres->database.node);
    return census;
}

static bool measure(struct postgres *postgres, const struct store_settings *settings, GError **error)
{
    enum { KEPT, BYTES, PRUNES, SURPLUS_FAILURES, SURPLUS, NEEDS_VACUUM };
    AUTO_PACK arguments = {0};
    pack_int(&arguments, postgres->database.node);
    pack_int(&arguments, settings->keep_at_most);
    pack_bigint(&arguments, settings->max_size_bytes);
    g_autoptr(PGresult) result =
        link_run(&postgres->pruner, "SELECT * FROM taskd.measure($1, $2, $3)", &arguments, error);
    if (!result)
        return false;
    struct row row = {result, 0};
    postgres->finished = cell_number(row, KEPT);
    postgres->size_bytes = cell_number(row, BYTES);
    postgres->pruning = (struct pruning){.under_way = cell_number(row, PRUNES),
                                         .surplus_failures = cell_number(row, SURPLUS_FAILURES),
                                         .surplus = cell_number(row, SURPLUS)};
    /* Claims step over dead index entries, and autovacuum looks only once a minute. */
    return !postgres->pruning.under_way || !cell_number(row, NEEDS_VACUUM) ||
           link_do(&postgres->pruner, "VACUUM (SKIP_LOCKED, TRUNCATE false) taskd.task", NULL, error);
}

bool shared_prune(struct store *store, int64_t *again_ms, GError **error)
{
    enum { SURPLUS_FAILURES, SURPLUS, REMOVED, AGAIN_MS };
    struct postgres *postgres = postgres_of(store_backend(store));
    struct pruning *pruning = &postgres->pruning;
    pthread_mutex_lock(&postgres->lock);
    struct store_settings settings = postgres->settings;
    pthread_mutex_unlock(&postgres->lock);

    *again_ms = -1;
    if (!pruning->under_way && !measure(postgres, &settings, error))
        return false;
    if (!pruning->under_way)
        return true;

    AUTO_PACK arguments = {0};
    pack_bigint(&arguments, settings.keep_succeeded_ms);
    pack_bigint(&arguments, settings.keep_failed_ms);
    pack_bigint(&arguments, pruning->surplus_failures);
    pack_bigint(&arguments, pruning->surplus);
    pruning->under_way = false;
    g_autoptr(PGresult) result =
        link_run(&postgres->pruner, "SELECT * FROM taskd.prune($1, $2, $3, $4)", &arguments, error);
    if (!result)
        return false;
    struct row row = {result, 0};
    *again_ms = cell_is_null(row, AGAIN_MS) ? -1 : cell_number(row, AGAIN_MS);
    *pruning = (struct pruning){.under_way = *again_ms == 0,
                                .surplus_failures = cell_number(row, SURPLUS_FAILURES),
                                .surplus = cell_number(row, SURPLUS)};
    postgres->finished -= cell_number(row, REMOVED);
    return true;
}
