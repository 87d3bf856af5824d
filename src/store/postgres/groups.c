/* Counting the groups' tasks. That reads them all, so the count of a large backlog is used again for a while.
 */
#include <string.h>

#include "base/clock.h"
#include "store/postgres/postgres.h"

/* Only a task's fields have its group's name, so the caller breaks ties, among this many more than it asked.
 */
#define TIES 1000
#define LARGE_BACKLOG 20000
/* How many times as long as it took. */
#define KEPT_FOR 20

enum { WAITING, RUNNING, TOTAL };

struct reading {
    PGresult *result;
    size_t limit;
    int64_t kept_until_us;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static GHashTable *readings; /* by type, or "" for all */

static void reading_free(void *data)
{
    struct reading *reading = data;
    PQclear(reading->result);
    g_free(reading);
}

static gboolean is_stale(UNUSED void *type, void *reading, UNUSED void *context)
{
    return ((const struct reading *)reading)->kept_until_us <= clock_steady_us();
}

static const PGresult *read_locked(struct postgres *postgres, const char *type, size_t limit, GError **error)
{
    readings = readings ?: g_hash_table_new_full(g_str_hash, g_str_equal, g_free, reading_free);
    g_hash_table_foreach_remove(readings, is_stale, NULL);
    const struct reading *kept = g_hash_table_lookup(readings, type ?: "");
    if (kept && kept->limit >= limit)
        return kept->result;

    AUTO_PACK arguments = {0};
    pack_text(&arguments, type);
    pack_bigint(&arguments, (int64_t)(limit + TIES));
    int64_t began_us = clock_steady_us();
    struct reading reading = {
        postgres_read(postgres, "SELECT * FROM taskd.count_groups($1, $2)", &arguments, error), limit, 0};
    if (!reading.result)
        return NULL;
    if (PQntuples(reading.result) && cell_number((struct row){reading.result, 0}, TOTAL) > LARGE_BACKLOG)
        reading.kept_until_us = began_us + KEPT_FOR * (clock_steady_us() - began_us);
    g_hash_table_insert(readings, g_strdup(type ?: ""), g_memdup2(&reading, sizeof reading));
    return reading.result;
}

static GPtrArray *counts_of(const PGresult *result)
{
    struct record_columns columns;
    record_columns_find(&columns, result);
    GPtrArray *counts = g_ptr_array_new_with_free_func(g_free);
    for (struct row row = {result, 0}; row.number < PQntuples(result); row.number++) {
        struct record *example = record_from_row(row, &columns, NULL);
        size_t size = strlen(example->group ?: "") + 1;
        struct group_count *count = g_malloc(sizeof *count + size);
        *count = (struct group_count){example->type, cell_number(row, WAITING), cell_number(row, RUNNING)};
        memcpy(count->name, example->group ?: "", size);
        g_ptr_array_add(counts, count);
        record_free(example);
    }
    return counts;
}

GPtrArray *shared_groups(struct store *store, const char *type, size_t limit, GError **error)
{
    pthread_mutex_lock(&lock);
    const PGresult *result = read_locked(postgres_of_store(store), type, limit, error);
    GPtrArray *counts = result ? counts_of(result) : NULL;
    pthread_mutex_unlock(&lock);
    return counts;
}
