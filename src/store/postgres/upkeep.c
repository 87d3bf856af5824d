/* The slow jobs: counting and pruning. */
#include "store/postgres/postgres.h"

enum {
    COUNT_EXECUTOR,
    COUNT_TYPE,
    COUNT_STATE,
    COUNT_WAIT,
    COUNT_NODE,
    COUNT_TASKS,
    COUNT_OLDEST,
    COUNT_READY_SINCE,
    COUNT_BYTES,
    COUNT_SERIAL
};

static void add_counts(struct postgres *postgres, GArray *counts, const PGresult *result)
{
    struct backlog total = {0};
    for (struct row row = {result, 0}; row.number < PQntuples(result) && cell_number(row, COUNT_TASKS);
         row.number++) {
        struct task_count count = {g_intern_string(cell_data(row, COUNT_EXECUTOR)),
                                   g_intern_string(cell_data(row, COUNT_TYPE)),
                                   (enum task_state)cell_number(row, COUNT_STATE),
                                   (enum wait_cause)cell_number(row, COUNT_WAIT),
                                   cell_number(row, COUNT_TASKS),
                                   cell_number(row, COUNT_OLDEST),
                                   cell_number(row, COUNT_READY_SINCE)};
        g_array_append_val(counts, count);
        total.tasks += count.tasks;
        total.bytes += cell_number(row, COUNT_BYTES);
    }
    pthread_mutex_lock(&postgres->lock);
    postgres->counted = total;
    postgres->counted_at = PQntuples(result) ? cell_number((struct row){result, 0}, COUNT_SERIAL) + 1 : 0;
    pthread_mutex_unlock(&postgres->lock);
}

bool shared_count(struct store *store, GArray *counts, GArray *nodes, GError **error)
{
    enum { ID, NAME, ALIVE, STARTED_AT, SEEN_AT };
    struct postgres *postgres = postgres_of_store(store);
    AUTO_PACK arguments = {0};
    pack_int(&arguments, postgres->database.node);
    g_autoptr(PGresult) tasks = link_run(&postgres->pruner,
                                         "SELECT c.*, r.serial FROM taskd.receipt r LEFT JOIN "
                                         "taskd.count_unfinished() c ON true WHERE r.node = $1",
                                         &arguments, error);
    g_autoptr(PGresult) peers =
        !tasks ? NULL
               : link_run(&postgres->pruner,
                          "SELECT id, name, alive, started_at, seen_at FROM taskd.node "
                          "WHERE NOT stopped AND seen_at > taskd.now() - 86400000 ORDER BY id",
                          NULL, error);
    if (!peers)
        return false;
    add_counts(postgres, counts, tasks);
    for (struct row row = {peers, 0}; row.number < PQntuples(peers); row.number++) {
        struct node_status node = {.self = cell_number(row, ID) == postgres->database.node,
                                   .alive = cell_number(row, ALIVE),
                                   .started_at = cell_number(row, STARTED_AT),
                                   .seen_at = cell_number(row, SEEN_AT)};
        g_strlcpy(node.name, cell_data(row, NAME), sizeof node.name);
        for (struct row count = {tasks, 0}; count.number < PQntuples(tasks); count.number++)
            if (cell_number(count, COUNT_NODE) == cell_number(row, ID))
                node.running += (uint64_t)cell_number(count, COUNT_TASKS);
        g_array_append_val(nodes, node);
    }
    return true;
}

bool shared_merge_counts(struct store *store, GError **error)
{
    struct link *link = &postgres_of_store(store)->pruner;
    g_autoptr(PGresult) needs_vacuum = link_run(link, "SELECT taskd.merge_unfinished_counts()", NULL, error);
    return needs_vacuum &&
           (!cell_number((struct row){needs_vacuum, 0}, 0) ||
            link_do(link, "VACUUM (SKIP_LOCKED, TRUNCATE false) taskd.unfinished_count", NULL, error));
}

static bool measure(struct postgres *postgres, const struct store_settings *settings, GError **error)
{
    enum { KEPT, BYTES, PRUNES, SURPLUS, NEEDS_VACUUM };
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
    postgres->surplus = cell_number(row, PRUNES) ? cell_numbers(row, SURPLUS) : NULL;
    if (postgres->surplus && !link_do(&postgres->pruner, "SELECT taskd.merge_counts()", NULL, error))
        return false;
    /* Claims step over dead index entries, and autovacuum looks only once a minute. */
    return !postgres->surplus || !cell_number(row, NEEDS_VACUUM) ||
           link_do(&postgres->pruner,
                   "VACUUM (SKIP_LOCKED, TRUNCATE false) taskd.task, taskd.edge, taskd.ended_parent", NULL,
                   error);
}

/* A JSON object with the times of the types that differ from the store. */
static void pack_keeps(struct pack *pack, const struct store_settings *settings, bool succeeded)
{
    g_autoptr(GList) types = settings->keep_by_type ? g_hash_table_get_keys(settings->keep_by_type) : NULL;
    cJSON *keeps = cJSON_CreateObject();
    for (const GList *type = types; type; type = type->next) {
        int64_t keep_ms = store_keep_ms(settings, type->data, succeeded);
        if (keep_ms != store_keep_ms(settings, NULL, succeeded))
            cJSON_AddNumberToObject(keeps, type->data, (double)keep_ms);
    }
    pack_json(pack, keeps);
    cJSON_Delete(keeps);
}

bool shared_prune(struct store *store, int64_t *again_ms, GError **error)
{
    enum { SURPLUS, REMOVED, AGAIN_MS };
    struct postgres *postgres = postgres_of_store(store);
    pthread_mutex_lock(&postgres->lock);
    struct store_settings settings = postgres->settings;
    pthread_mutex_unlock(&postgres->lock);

    *again_ms = -1;
    if (!postgres->surplus && !measure(postgres, &settings, error))
        return false;
    g_autoptr(GArray) surplus = g_steal_pointer(&postgres->surplus);
    if (!surplus)
        return true;

    AUTO_PACK arguments = {0};
    pack_bigint(&arguments, settings.keep_succeeded_ms);
    pack_bigint(&arguments, settings.keep_failed_ms);
    pack_keeps(&arguments, &settings, true);
    pack_keeps(&arguments, &settings, false);
    pack_ids(&arguments, surplus);
    g_autoptr(PGresult) result = link_run(
        &postgres->pruner, "SELECT * FROM taskd.prune($1, $2, $3::jsonb, $4::jsonb, $5)", &arguments, error);
    if (!result)
        return false;
    struct row row = {result, 0};
    *again_ms = cell_is_null(row, AGAIN_MS) ? -1 : cell_number(row, AGAIN_MS);
    postgres->surplus = *again_ms == 0 ? cell_numbers(row, SURPLUS) : NULL;
    postgres->finished -= cell_number(row, REMOVED);
    return true;
}
