/* Taking tasks, and keeping track of which this node holds. */
#include "store/postgres/postgres.h"

static void pack_demands(struct pack *pack, const GArray *demands)
{
    const struct demand *all = (const struct demand *)(void *)demands->data;
    pack_begin_array(pack, OID_TEXT);
    for (guint i = 0; i < demands->len; i++)
        pack_text(pack, all[i].executor);
    pack_end(pack);
    for (int ahead = 0; ahead < 2; ahead++) {
        pack_begin_array(pack, OID_INT);
        for (guint i = 0; i < demands->len; i++)
            pack_int(pack, ahead ? all[i].ahead : all[i].room);
        pack_end(pack);
    }
    pack_begin_array(pack, OID_BOOL);
    for (guint i = 0; i < demands->len; i++)
        pack_bool(pack, all[i].only_awaited);
    pack_end(pack);
    pack_begin_array(pack, OID_BOOL);
    for (guint i = 0; i < demands->len; i++)
        if (all[i].takes_turns)
            pack_bool(pack, all[i].counted_first);
        else
            pack_null(pack, OID_BOOL);
    pack_end(pack);
}

struct ranked_row {
    int64_t rank;
    int64_t round;
    int64_t turn;
    int number;
};

static int compare_ranked(const void *left, const void *right)
{
    const struct ranked_row *a = left, *b = right;
    if (a->rank != b->rank)
        return a->rank > b->rank ? 1 : -1;
    return a->round != b->round ? (int)(a->round - b->round) : (a->turn > b->turn) - (a->turn < b->turn);
}

/* Numbers the demand's rows, which are sorted, so that another sort makes the two classes alternate. */
static void number_rounds(GArray *order, const PGresult *result, const struct record_columns *columns,
                          const struct demand *demand)
{
    int64_t rank = 0, rounds[2] = {0};
    for (guint i = 0; i < order->len; i++) {
        struct ranked_row *ranked = &g_array_index(order, struct ranked_row, i);
        struct row row = {result, ranked->number};
        if (!g_str_equal(cell_data(row, columns->executor), demand->executor))
            continue;
        if (ranked->rank != rank)
            rounds[0] = rounds[1] = 0;
        rank = ranked->rank;
        bool goes_second = cell_number(row, columns->counted) != demand->counted_first;
        ranked->round = 2 * rounds[goes_second]++ + goes_second;
    }
}

/* Sorted here, since the server would have to copy every payload once more for it. */
static GArray *read_claims(const PGresult *result, const GArray *demands)
{
    struct record_columns columns;
    record_columns_find(&columns, result);
    guint count = (guint)PQntuples(result);
    g_autoptr(GArray) order = g_array_sized_new(FALSE, FALSE, sizeof(struct ranked_row), count);
    for (struct row row = {result, 0}; row.number < (int)count; row.number++) {
        struct ranked_row ranked = {cell_number(row, columns.rank), 0, cell_number(row, columns.turn),
                                    row.number};
        g_array_append_val(order, ranked);
    }
    g_array_sort(order, compare_ranked);
    for (guint i = 0; i < demands->len; i++)
        if (g_array_index(demands, struct demand, i).takes_turns) {
            number_rounds(order, result, &columns, &g_array_index(demands, struct demand, i));
            g_array_sort(order, compare_ranked);
        }

    GArray *claims = g_array_sized_new(FALSE, FALSE, sizeof(struct claim), count);
    for (guint i = 0; i < count; i++) {
        struct row row = {result, g_array_index(order, struct ranked_row, i).number};
        struct claim claim = {.counted = cell_number(row, columns.counted)};
        claim.record = record_from_row(row, &columns, &claim.lost);
        claim.record->state = STATE_QUEUED;
        if (!claim.record->payload)
            claim.record->payload = g_bytes_new(NULL, 0);
        g_array_append_val(claims, claim);
    }
    return claims;
}

static void hold(struct postgres *postgres, GArray *claims)
{
    pthread_mutex_lock(&postgres->lock);
    for (guint i = 0; i < claims->len; i++) {
        struct claim *claim = &g_array_index(claims, struct claim, i);
        const struct holding *older = g_hash_table_lookup(postgres->held, &claim->record->id);
        claim->overtaken = older && !older->storing ? older->fence : 0;
        struct holding holding = {.id = claim->record->id, .fence = claim->record->fence};
        g_hash_table_add(postgres->held, g_memdup2(&holding, sizeof holding));
    }
    pthread_mutex_unlock(&postgres->lock);
}

GArray *shared_claim(struct store *store, const GArray *demands, const GArray *parents, GError **error)
{
    struct postgres *postgres = postgres_of(store_backend(store));
    AUTO_PACK arguments = {0};
    pack_int(&arguments, postgres->database.node);
    pack_demands(&arguments, demands);
    pack_ids(&arguments, parents);
    g_autoptr(PGresult) result = link_run(
        &postgres->claimer,
        "SELECT id, submitted_at, timeout_ms, batch, parent, nullif(priority, 0) AS priority,"
        "nullif(depth, 0) AS depth, type, owner, on_success, on_failure, key, context, after, "
        "payload, executor,"
        "attempts_used, interruptions, nullif(alone, false) AS alone, attempts, logs, lost, fence, "
        "rank, turn, counted "
        "FROM unnest($2::text[], $3::int[], $4::int[], $5::bool[], $6::bool[]) "
        "d (pool, room, ahead, only_awaited, counted_first),"
        "taskd.claim($1, pool, room, ahead, counted_first, CASE WHEN only_awaited THEN $7::bigint[] END) t",
        &arguments, error);
    if (!result)
        return NULL;
    GArray *claims = read_claims(result, demands);
    hold(postgres, claims);
    return claims;
}

size_t shared_held(struct store *store)
{
    struct postgres *postgres = postgres_of(store_backend(store));
    pthread_mutex_lock(&postgres->lock);
    size_t count = g_hash_table_size(postgres->held);
    pthread_mutex_unlock(&postgres->lock);
    return count;
}

static void pack_holdings(struct pack *pack, struct postgres *postgres)
{
    pthread_mutex_lock(&postgres->lock);
    g_autoptr(GList) holdings = g_hash_table_get_keys(postgres->held);
    for (int fences = 0; fences < 2; fences++) {
        pack_begin_array(pack, OID_BIGINT);
        for (const GList *item = holdings; item; item = item->next) {
            const struct holding *holding = item->data;
            pack_bigint(pack, (int64_t)(fences ? holding->fence : holding->id));
        }
        pack_end(pack);
    }
    pthread_mutex_unlock(&postgres->lock);
}

GArray *shared_cancelled(struct store *store, GError **error)
{
    struct postgres *postgres = postgres_of(store_backend(store));
    AUTO_PACK arguments = {0};
    pack_holdings(&arguments, postgres);
    g_autoptr(PGresult) result =
        link_run(&postgres->claimer,
                 "SELECT id FROM unnest($1::bigint[], $2::bigint[]) held (id, fence) "
                 "JOIN taskd.task USING (id, fence) WHERE cancelling",
                 &arguments, error);
    return result ? column_numbers(result) : NULL;
}

GArray *shared_reconcile(struct store *store, GError **error)
{
    struct postgres *postgres = postgres_of(store_backend(store));
    AUTO_PACK arguments = {0};
    pack_int(&arguments, postgres->database.node);
    pack_holdings(&arguments, postgres);
    g_autoptr(PGresult) result =
        link_run(&postgres->claimer, "SELECT * FROM taskd.reconcile_claims($1, $2, $3)", &arguments, error);
    if (!result)
        return NULL;

    GArray *corrections = g_array_new(FALSE, FALSE, sizeof(struct correction));
    pthread_mutex_lock(&postgres->lock);
    for (struct row row = {result, 0}; row.number < PQntuples(result); row.number++) {
        struct correction correction = {(uint64_t)cell_number(row, 0), (uint64_t)cell_number(row, 1),
                                        cell_number(row, 2)};
        /* One that is being stored looks lost once that has worked; its write will tell. */
        const struct holding *holding = g_hash_table_lookup(postgres->held, &correction.id);
        if (!holding || holding->storing)
            continue;
        g_array_append_val(corrections, correction);
        if (correction.lost)
            g_hash_table_remove(postgres->held, holding);
    }
    pthread_mutex_unlock(&postgres->lock);
    return corrections;
}

GArray *shared_trade_places(struct store *store, const GArray *aside, const GArray *children,
                            const GArray *rejoining, GError **error)
{
    struct postgres *postgres = postgres_of(store_backend(store));
    AUTO_PACK arguments = {0};
    pack_int(&arguments, postgres->database.node);
    pack_ids(&arguments, aside);
    pack_ids(&arguments, children);
    pack_ids(&arguments, rejoining);
    g_autoptr(PGresult) result =
        link_run(&postgres->claimer, "SELECT * FROM taskd.trade_places($1, $2, $3, $4)", &arguments, error);
    return result ? column_numbers(result) : NULL;
}
