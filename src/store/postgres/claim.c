/* Taking tasks, and keeping track of which this node holds. */
#include "base/clock.h"
#include "store/blob_cache.h"
#include "store/postgres/postgres.h"

#define SLOW_CLAIM_MS 20

#define CLAIM                                                                     \
    "SELECT t.* FROM jsonb_to_recordset($2::jsonb) "                              \
    "d (pool text, room int, ahead int, only_awaited bool, counted_first bool), " \
    "taskd.claim($1, pool, room, ahead, counted_first, CASE WHEN only_awaited THEN $3 END, $4, $5) t"
/* With more executors than this, it is cheaper to find those that have work than to try each. */
#define FEW_EXECUTORS 16
#define CLAIM_FOR_MANY CLAIM " WHERE pool = ANY (ARRAY(SELECT DISTINCT executor FROM taskd.backlog))"

static void pack_demands(struct pack *pack, const GArray *demands)
{
    cJSON *rows = cJSON_CreateArray();
    for (guint i = 0; i < demands->len; i++) {
        const struct demand *demand = &g_array_index(demands, struct demand, i);
        cJSON *row = json_add_row(rows, "pool", demand->executor);
        cJSON_AddNumberToObject(row, "room", demand->room);
        cJSON_AddNumberToObject(row, "ahead", demand->ahead);
        cJSON_AddBoolToObject(row, "only_awaited", demand->only_awaited);
        if (demand->takes_turns)
            cJSON_AddBoolToObject(row, "counted_first", demand->counted_first);
    }
    pack_json(pack, rows);
    cJSON_Delete(rows);
}

struct result_fetch {
    struct link *link;
    uint64_t id;
    GError **error;
};

static GBytes *fetch_result(void *context)
{
    const struct result_fetch *fetch = context;
    AUTO_PACK arguments = {0};
    pack_bigint(&arguments, (int64_t)fetch->id);
    PGresult *result = link_run(fetch->link, "SELECT taskd.result_of($1)", &arguments, fetch->error);
    return result ? g_bytes_new_with_free_func(PQgetvalue(result, 0, 0), (size_t)PQgetlength(result, 0, 0),
                                               (GDestroyNotify)PQclear, result)
                  : NULL;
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

static void claims_free(GArray *claims)
{
    for (guint i = 0; i < claims->len; i++) {
        struct claim *claim = &g_array_index(claims, struct claim, i);
        record_add_attempt(claim->record, &claim->lost);
        record_free(claim->record);
    }
    g_array_unref(claims);
}

/* Sorted here, since the server would have to copy every payload once more for it. */
static GArray *read_claims(struct link *link, const PGresult *result, const GArray *demands, GError **error)
{
    struct record_columns columns;
    record_columns_find(&columns, result);
    int waited = PQfnumber(result, "waited_ms");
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
        struct claim claim = {.counted = cell_number(row, columns.counted),
                              .waited_ms = cell_number(row, waited)};
        claim.record = record_from_row(row, &columns, &claim.lost);
        claim.record->state = STATE_QUEUED;
        struct result_fetch fetch = {link, (uint64_t)cell_number(row, columns.payload_from), error};
        if (!claim.record->payload)
            claim.record->payload =
                fetch.id ? blob_cache_get(fetch.id, fetch_result, &fetch) : bytes_new_empty();
        g_array_append_val(claims, claim);
        if (!claim.record->payload) {
            claims_free(claims);
            return NULL;
        }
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

/* A rate limit counts a start from its claim, with a margin that a slow commit would use up. */
static void postpone_starts(struct link *link, const PGresult *claims, int64_t took_ms)
{
    int column = PQfnumber(claims, "limited");
    struct row row = {claims, 0};
    while (row.number < PQntuples(claims) && !cell_number(row, column))
        row.number++;
    if (row.number == PQntuples(claims))
        return;
    AUTO_PACK arguments = {0};
    pack_bigint(&arguments, took_ms);
    link_do(link, "SELECT taskd.postpone_starts($1)", &arguments, NULL);
}

GArray *shared_claim(struct store *store, const GArray *demands, const GArray *parents,
                     const struct withholding *withholding, GError **error)
{
    struct postgres *postgres = postgres_of_store(store);
    AUTO_PACK arguments = {0};
    pack_int(&arguments, postgres->database.node);
    pack_demands(&arguments, demands);
    pack_ids(&arguments, parents);
    pack_begin_array(&arguments, OID_TEXT);
    for (guint i = 0; withholding->types && i < withholding->types->len; i++)
        pack_text(&arguments, withholding->types->pdata[i]);
    pack_end(&arguments);
    pack_ids(&arguments, withholding->parents);
    int64_t began_us = clock_steady_us();
    g_autoptr(PGresult) result = link_run(
        &postgres->claimer, demands->len > FEW_EXECUTORS ? CLAIM_FOR_MANY : CLAIM, &arguments, error);
    GArray *claims = result ? read_claims(&postgres->claimer, result, demands, error) : NULL;
    int64_t took_ms = (clock_steady_us() - began_us) / 1000;
    if (claims && took_ms > SLOW_CLAIM_MS)
        postpone_starts(&postgres->claimer, result, took_ms);
    if (claims)
        hold(postgres, claims);
    return claims;
}

size_t shared_held(struct store *store)
{
    struct postgres *postgres = postgres_of_store(store);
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
    struct postgres *postgres = postgres_of_store(store);
    AUTO_PACK arguments = {0};
    pack_holdings(&arguments, postgres);
    g_autoptr(PGresult) result =
        link_run(&postgres->claimer,
                 "SELECT id FROM unnest($1::bigint[], $2::bigint[]) held (id, fence) "
                 "WHERE (SELECT cancelling FROM taskd.task WHERE id = held.id AND fence = held.fence)",
                 &arguments, error);
    return result ? column_numbers(result) : NULL;
}

GArray *shared_reconcile(struct store *store, GError **error)
{
    struct postgres *postgres = postgres_of_store(store);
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

GArray *shared_trade_permits(struct store *store, const GArray *aside, const GArray *children,
                             const GArray *rejoining, GError **error)
{
    struct postgres *postgres = postgres_of_store(store);
    AUTO_PACK arguments = {0};
    pack_int(&arguments, postgres->database.node);
    pack_ids(&arguments, aside);
    pack_ids(&arguments, children);
    pack_ids(&arguments, rejoining);
    g_autoptr(PGresult) result =
        link_run(&postgres->claimer, "SELECT * FROM taskd.trade_permits($1, $2, $3, $4)", &arguments, error);
    return result ? column_numbers(result) : NULL;
}
