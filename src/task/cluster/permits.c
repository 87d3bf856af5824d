/* Claimed tasks that await a child, and their permits under `concurrency`. */
#include "task/cluster/internal.h"

struct awaiter {
    uint64_t id;
    uint64_t child;
    bool told; /* the database knows, or is being told */
    bool asked;
    struct message *rejoined; /* set once it wants its permit back */
};

static GHashTable *awaiters; /* by id */

/* Shared with the jobs' threads. */
static struct {
    GArray *aside;
    GArray *children;
    GArray *rejoining;
    GArray *granted;
} trade;

static void clear_trade(void)
{
    GArray **arrays[] = {&trade.aside, &trade.children, &trade.rejoining, &trade.granted};
    for (size_t i = 0; i < G_N_ELEMENTS(arrays); i++)
        g_clear_pointer(arrays[i], g_array_unref);
}

static struct awaiter *find_awaiter(uint64_t id)
{
    return awaiters ? g_hash_table_lookup(awaiters, &id) : NULL;
}

static void add_to_trade(void *key, void *value UNUSED, void *context UNUSED)
{
    struct awaiter *awaiter = key;
    if (awaiter->rejoined) {
        g_array_append_val(trade.rejoining, awaiter->id);
        awaiter->asked = true;
    } else if (!awaiter->told) {
        g_array_append_val(trade.aside, awaiter->id);
        g_array_append_val(trade.children, awaiter->child);
        awaiter->told = true;
    }
}

static bool prepare_trade(void)
{
    clear_trade();
    trade.aside = ids_new();
    trade.children = ids_new();
    trade.rejoining = ids_new();
    g_hash_table_foreach(awaiters, add_to_trade, NULL);
    return trade.aside->len + trade.rejoining->len > 0;
}

static bool trade_permits(GError **error)
{
    trade.granted =
        shared_trade_permits(cluster_store(), trade.aside, trade.children, trade.rejoining, error);
    return trade.granted != NULL;
}

static void traded(bool worked)
{
    for (guint i = 0; !worked && i < trade.aside->len; i++) {
        struct awaiter *awaiter = find_awaiter(g_array_index(trade.aside, uint64_t, i));
        if (awaiter)
            awaiter->told = false;
    }
    for (guint i = 0; worked && i < trade.granted->len; i++) {
        const struct awaiter *found = find_awaiter(g_array_index(trade.granted, uint64_t, i));
        if (!found || !found->asked)
            continue;
        found->rejoined->deliver(found->rejoined);
    }
}

static struct db_job trading = {.name = "move the permits of awaiting tasks",
                                .thread = DB_THREAD_WORK,
                                .prepare = prepare_trade,
                                .work = trade_permits,
                                .done = traded};

void permits_begin_await(uint64_t id, uint64_t child)
{
    if (!awaiters)
        awaiters = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    struct awaiter awaiter = {.id = id, .child = child};
    g_hash_table_add(awaiters, g_memdup2(&awaiter, sizeof awaiter));
    db_job_request(&trading);
    cluster_look_for_work();
}

void permits_regain(struct task *task, struct message *granted)
{
    find_awaiter(task->id)->rejoined = granted;
    db_job_request(&trading);
}

void permits_cancel_regain(struct task *task, UNUSED struct message *granted)
{
    find_awaiter(task->id)->rejoined = NULL;
}

void permits_end_await(uint64_t id)
{
    g_hash_table_remove(awaiters, &id);
}

bool permits_is_awaiting(uint64_t id)
{
    return find_awaiter(id);
}

bool permits_any_awaiting(void)
{
    return awaiters && g_hash_table_size(awaiters) > 0;
}

void permits_notify(enum notification notified)
{
    if ((notified & (NOTIFY_WORK | NOTIFY_ENDED)) && permits_any_awaiting())
        db_job_request(&trading);
}

GArray *permits_awaiting(void)
{
    GArray *ids = ids_new();
    g_autoptr(GList) all = awaiters ? g_hash_table_get_keys(awaiters) : NULL;
    for (const GList *item = all; item; item = item->next)
        g_array_append_vals(ids, &((const struct awaiter *)item->data)->id, 1);
    return ids;
}
