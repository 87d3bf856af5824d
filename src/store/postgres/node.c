/* This daemon as a node: joining, its lease, what it offers, and leaving. */
#include "store/postgres/postgres.h"

#define SHORTEST_PATIENCE_MS 3000

static bool join(struct postgres *postgres, int64_t lease_ms, struct store_recovery *recovery, GError **error)
{
    AUTO_PACK arguments = {0};
    pack_text(&arguments, postgres->name);
    pack_text(&arguments, postgres->home);
    pack_bigint(&arguments, lease_ms);
    g_autoptr(PGresult) result =
        link_run(&postgres->renewer, "SELECT * FROM taskd.join($1, $2, $3)", &arguments, error);
    if (!result)
        return false;
    struct row row = {result, 0};
    postgres->database.node = (int)cell_number(row, 0);
    recovery->node = (unsigned)cell_number(row, 1);
    recovery->last_id = (uint64_t)cell_number(row, 2);
    return true;
}

bool postgres_join(struct backend *backend, struct store_recovery *recovery, GError **error)
{
    struct postgres *postgres = postgres_of(backend);
    pthread_mutex_lock(&postgres->lock);
    int64_t lease_ms = postgres->settings.lease_ms;
    pthread_mutex_unlock(&postgres->lock);
    return join(postgres, lease_ms, recovery, error);
}

const char *shared_node_name(struct store *store)
{
    return postgres_of(store_backend(store))->name;
}

bool shared_blame(struct store *store, uint64_t id, const char *cause, GError **error)
{
    struct postgres *postgres = postgres_of(store_backend(store));
    AUTO_PACK arguments = {0};
    pack_bigint(&arguments, (int64_t)id);
    pack_text(&arguments, cause);
    pack_text(&arguments, postgres->home);
    return link_do(&postgres->renewer,
                   "UPDATE taskd.task SET blame = $2 "
                   "WHERE id = $1 AND node IN (SELECT id FROM taskd.node WHERE home = $3)",
                   &arguments, error);
}

bool shared_report(struct store *store, const GArray *sightings, GError **error)
{
    struct postgres *postgres = postgres_of(store_backend(store));
    Oid type = postgres->database.row_types[ROW_SIGHTING];
    AUTO_PACK arguments = {0};
    pack_int(&arguments, postgres->database.node);
    pack_begin_array(&arguments, type);
    for (guint i = 0; i < sightings->len; i++) {
        const struct sighting *sighting = &g_array_index(sightings, struct sighting, i);
        pack_begin_row(&arguments, type);
        pack_int(&arguments, postgres->database.node);
        pack_bigint(&arguments, (int64_t)sighting->id);
        pack_bigint(&arguments, (int64_t)sighting->fence);
        pack_text(&arguments, sighting->thread);
        pack_text(&arguments, sighting->plugin);
        if (sighting->progress >= 0)
            pack_int(&arguments, (int32_t)(sighting->progress * PROGRESS_SCALE));
        else
            pack_null(&arguments, OID_INT);
        pack_end(&arguments);
    }
    pack_end(&arguments);
    return link_do(&postgres->renewer, "SELECT taskd.report($1, $2)", &arguments, error);
}

bool shared_renew(struct store *store, int64_t lease_ms, bool after_break, struct renewal *renewal,
                  GError **error)
{
    struct postgres *postgres = postgres_of(store_backend(store));
    postgres->renewer.patience_ms = (int)CLAMP(lease_ms / 4, SHORTEST_PATIENCE_MS, INT32_MAX);
    AUTO_PACK arguments = {0};
    pack_int(&arguments, postgres->database.node);
    pack_bigint(&arguments, lease_ms);
    pack_bool(&arguments, after_break);
    g_autoptr(PGresult) result =
        link_run(&postgres->renewer, "SELECT taskd.renew_lease($1, $2, $3)", &arguments, error);
    if (!result) {
        store_suspect(store);
        return false;
    }
    struct row row = {result, 0};
    struct store_recovery recovery = {0};
    if (cell_is_null(row, 0) && !join(postgres, lease_ms, &recovery, error))
        return false;
    *renewal = (struct renewal){.lapsed = !cell_number(row, 0), .number = recovery.node};
    return true;
}

bool shared_leave(struct store *store, GError **error)
{
    struct postgres *postgres = postgres_of(store_backend(store));
    postgres->renewer.interrupt = -1;
    postgres->renewer.patience_ms = SHORTEST_PATIENCE_MS;
    AUTO_PACK arguments = {0};
    pack_int(&arguments, postgres->database.node);
    return link_do(&postgres->renewer, "SELECT taskd.leave($1)", &arguments, error);
}

static void note_queues(struct postgres *postgres, const GArray *pools)
{
    pthread_mutex_lock(&postgres->lock);
    g_array_set_size(postgres->queues, 0);
    for (guint i = 0; i < pools->len; i++) {
        const struct pool_offer *pool = &g_array_index(pools, struct pool_offer, i);
        if (pool->capacity != INT32_MAX && pool->policy != POLICY_DEFER)
            g_array_append_vals(postgres->queues, pool, 1);
    }
    pthread_mutex_unlock(&postgres->lock);
}

static void pack_pools(struct pack *pack, const struct database *database, const GArray *pools)
{
    pack_begin_array(pack, database->row_types[ROW_POOL]);
    for (guint i = 0; i < pools->len; i++) {
        const struct pool_offer *pool = &g_array_index(pools, struct pool_offer, i);
        pack_begin_row(pack, database->row_types[ROW_POOL]);
        pack_int(pack, database->node);
        pack_text(pack, pool->name);
        pack_int(pack, pool->threads);
        pack_bool(pack, pool->durable);
        if (pool->capacity == INT32_MAX)
            pack_null(pack, OID_INT);
        else
            pack_int(pack, pool->capacity);
        pack_bool(pack, pool->policy == POLICY_DEFER);
        pack_end(pack);
    }
    pack_end(pack);
}

static void pack_types(struct pack *pack, const struct database *database, const struct offers *offers)
{
    pack_begin_array(pack, database->row_types[ROW_OFFER]);
    for (guint i = 0; i < offers->types->len; i++) {
        const struct type_offer *type = &g_array_index(offers->types, struct type_offer, i);
        pack_begin_row(pack, database->row_types[ROW_OFFER]);
        pack_int(pack, database->node);
        pack_text(pack, type->name);
        pack_text(pack, type->executor);
        pack_bool(pack, type->runnable);
        pack_optional_int(pack, type->concurrency);
        pack_optional_int(pack, type->rate_limit.count);
        pack_optional_bigint(pack, type->rate_limit.window_ms);
        pack_bigint(pack, offers->limits.payload_bytes);
        pack_bool(pack, type->fails_on_interrupt);
        pack_end(pack);
    }
    pack_end(pack);
}

bool shared_publish(struct store *store, const struct offers *offers, GError **error)
{
    struct postgres *postgres = postgres_of(store_backend(store));
    note_queues(postgres, offers->pools);
    postgres->unfinished_limit = offers->limits.pending;
    AUTO_PACK arguments = {0};
    pack_int(&arguments, postgres->database.node);
    pack_pools(&arguments, &postgres->database, offers->pools);
    pack_types(&arguments, &postgres->database, offers);
    return link_do(&postgres->claimer, "SELECT taskd.publish($1, $2, $3)", &arguments, error);
}

bool shared_advance(struct store *store, int64_t *again_ms, GError **error)
{
    struct postgres *postgres = postgres_of(store_backend(store));
    AUTO_PACK arguments = {0};
    pack_int(&arguments, postgres->database.node);
    g_autoptr(PGresult) result = link_run(&postgres->claimer, "SELECT taskd.advance($1)", &arguments, error);
    if (!result)
        return false;
    struct row row = {result, 0};
    *again_ms = cell_is_null(row, 0) ? -1 : MAX(cell_number(row, 0), 0);
    return true;
}
