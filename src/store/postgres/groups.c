/* Counting the groups' tasks. */
#include <string.h>

#include "store/postgres/postgres.h"

/* Only a task's fields have its group's name, so ties are broken here, among this many more than were asked.
 */
#define TIES 1000

static int compare_counts(const void *left, const void *right)
{
    const struct group_count *a = *(struct group_count *const *)left,
                             *b = *(struct group_count *const *)right;
    if (a->waiting != b->waiting)
        return a->waiting < b->waiting ? 1 : -1;
    if (a->running != b->running)
        return a->running < b->running ? 1 : -1;
    return strcmp(a->type, b->type) ?: strcmp(a->name, b->name);
}

GPtrArray *shared_groups(struct store *store, const char *type, size_t limit, GError **error)
{
    AUTO_PACK arguments = {0};
    pack_text(&arguments, type);
    pack_bigint(&arguments, (int64_t)(limit + TIES));
    g_autoptr(PGresult) result = postgres_read(postgres_of_store(store),
                                               "SELECT * FROM taskd.count_groups($1, $2)", &arguments, error);
    if (!result)
        return NULL;
    struct record_columns columns;
    record_columns_find(&columns, result);
    GPtrArray *counts = g_ptr_array_new_with_free_func(g_free);
    for (struct row row = {result, 0}; row.number < PQntuples(result); row.number++) {
        struct record *example = record_from_row(row, &columns, NULL);
        size_t size = strlen(example->group ?: "") + 1;
        struct group_count *count = g_malloc(sizeof *count + size);
        *count = (struct group_count){example->type, cell_number(row, 0), cell_number(row, 1)};
        memcpy(count->name, example->group ?: "", size);
        g_ptr_array_add(counts, count);
        record_free(example);
    }
    g_ptr_array_sort(counts, compare_counts);
    g_ptr_array_set_size(counts, (int)MIN(counts->len, limit));
    return counts;
}
