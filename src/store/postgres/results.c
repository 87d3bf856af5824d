/* Outcomes, many at a time, and the tasks that gather them. */
#include "store/postgres/postgres.h"

static GPtrArray *records_of(const PGresult *result)
{
    struct record_columns columns;
    record_columns_find(&columns, result);
    GPtrArray *records = record_array_new();
    for (struct row row = {result, 0}; row.number < PQntuples(result); row.number++)
        g_ptr_array_add(records, cell_is_null(row, columns.id) ? NULL : record_from_row(row, &columns, NULL));
    return records;
}

GPtrArray *postgres_get_results(struct backend *backend, const GArray *ids, size_t bytes, GError **error)
{
    AUTO_PACK arguments = {0};
    pack_ids(&arguments, ids);
    pack_bigint(&arguments, (int64_t)bytes);
    /* A large result stays on disk until its row has been chosen. */
    g_autoptr(PGresult) result = postgres_read(
        postgres_of(backend),
        "SELECT id, state, error, result FROM ("
        "    SELECT t.*, n, sum(size) OVER (ORDER BY n) - size AS before"
        "    FROM unnest($1) WITH ORDINALITY wanted (id, n) LEFT JOIN LATERAL ("
        "        SELECT id, state, error, result FROM taskd.every_task WHERE id = wanted.id LIMIT 1) t ON "
        "true,"
        "        LATERAL (SELECT coalesce(octet_length(result), octet_length(error), 0)) s (size)) sized "
        "WHERE before < $2 ORDER BY n",
        &arguments, error);
    return result ? records_of(result) : NULL;
}

GPtrArray *shared_claim_gatherers(struct store *store, GError **error)
{
    g_autoptr(PGresult) result =
        postgres_read(postgres_of_store(store), "SELECT * FROM taskd.claim_gatherers()", NULL, error);
    return result ? records_of(result) : NULL;
}
