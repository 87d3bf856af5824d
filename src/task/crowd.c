#include "task/crowd.h"

struct crowd {
    uint64_t id;
    GQueue members;
};

static GHashTable *crowds; /* by id */

static struct crowd *find(uint64_t id)
{
    return crowds && g_hash_table_size(crowds) ? g_hash_table_lookup(crowds, &id) : NULL;
}

void crowd_join(uint64_t id, GList *link)
{
    if (!crowds)
        crowds = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);
    struct crowd *crowd = find(id);
    if (!crowd) {
        crowd = g_new(struct crowd, 1);
        *crowd = (struct crowd){.id = id};
        g_hash_table_insert(crowds, &crowd->id, crowd);
    }
    g_queue_push_tail_link(&crowd->members, link);
}

void crowd_leave(uint64_t id, GList *link)
{
    struct crowd *crowd = g_hash_table_lookup(crowds, &id);
    g_queue_unlink(&crowd->members, link);
    if (!crowd->members.length)
        g_hash_table_remove(crowds, &id);
}

const GQueue *crowd_of(uint64_t id)
{
    const struct crowd *crowd = find(id);
    return crowd ? &crowd->members : NULL;
}

static void collect(void *id, UNUSED void *crowd, void *ids)
{
    g_array_append_vals(ids, id, 1);
}

GArray *crowd_ids(void)
{
    GArray *ids = g_array_new(false, false, sizeof(uint64_t));
    if (crowds)
        g_hash_table_foreach(crowds, collect, ids);
    return ids;
}
