#include "task/core/wait_list.h"

static GHashTable *lists; /* by id */

static struct wait_list *find(uint64_t id)
{
    return lists && g_hash_table_size(lists) ? g_hash_table_lookup(lists, &id) : NULL;
}

struct wait_list *wait_list_join(uint64_t id, GList *link)
{
    if (!lists)
        lists = g_hash_table_new(g_int64_hash, g_int64_equal);
    struct wait_list *list = find(id);
    if (!list) {
        list = g_memdup2(&(struct wait_list){.id = id}, sizeof *list);
        g_hash_table_add(lists, list);
    }
    g_queue_push_tail_link(&list->waiters, link);
    return list;
}

void wait_list_leave(struct wait_list *list, GList *link)
{
    g_queue_unlink(&list->waiters, link);
    if (!list->waiters.length && !list->detached)
        g_free(wait_list_detach(list->id));
}

bool wait_list_exists(uint64_t id)
{
    return find(id);
}

struct wait_list *wait_list_detach(uint64_t id)
{
    struct wait_list *list = find(id);
    if (list)
        list->detached = g_hash_table_remove(lists, list);
    return list;
}

static void collect(void *id, UNUSED void *list, void *ids)
{
    g_array_append_vals(ids, id, 1);
}

GArray *wait_list_ids(void)
{
    GArray *ids = g_array_new(false, false, sizeof(uint64_t));
    if (lists)
        g_hash_table_foreach(lists, collect, ids);
    return ids;
}
