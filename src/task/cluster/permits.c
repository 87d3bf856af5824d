/* Claimed tasks that await a child, and their places under `concurrency`. */
#include "task/cluster/internal.h"

struct absence {
    uint64_t id;
    uint64_t child;
    bool told; /* the database knows, or is being told */
    bool asked;
    struct message *rejoined; /* set once it wants its permit back */
};

static GHashTable *absences; /* by id */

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

static struct absence *find_absence(uint64_t id)
{
    return absences ? g_hash_table_lookup(absences, &id) : NULL;
}

static void add_to_trade(void *key, void *value UNUSED, void *context UNUSED)
{
    struct absence *absence = key;
    if (absence->rejoined) {
        g_array_append_val(trade.rejoining, absence->id);
        absence->asked = true;
    } else if (!absence->told) {
        g_array_append_val(trade.aside, absence->id);
        g_array_append_val(trade.children, absence->child);
        absence->told = true;
    }
}

static bool prepare_trade(void)
{
    clear_trade();
    trade.aside = ids_new();
    trade.children = ids_new();
    trade.rejoining = ids_new();
    g_hash_table_foreach(absences, add_to_trade, NULL);
    return trade.aside->len + trade.rejoining->len > 0;
}

static bool trade_places(GError **error)
{
    trade.granted = shared_trade_places(cluster_store(), trade.aside, trade.children, trade.rejoining, error);
    return trade.granted != NULL;
}

static void traded(bool worked)
{
    for (guint i = 0; !worked && i < trade.aside->len; i++) {
        struct absence *absence = find_absence(g_array_index(trade.aside, uint64_t, i));
        if (absence)
            absence->told = false;
    }
    for (guint i = 0; worked && i < trade.granted->len; i++) {
        const struct absence *found = find_absence(g_array_index(trade.granted, uint64_t, i));
        if (!found || !found->asked)
            continue;
        found->rejoined->deliver(found->rejoined);
    }
}

static struct db_job trading = {.name = "move the places of awaiting tasks",
                                .thread = DB_THREAD_WORK,
                                .prepare = prepare_trade,
                                .work = trade_places,
                                .done = traded};

void permits_begin_await(uint64_t id, uint64_t child)
{
    if (!absences)
        absences = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    struct absence absence = {.id = id, .child = child};
    g_hash_table_add(absences, g_memdup2(&absence, sizeof absence));
    db_job_request(&trading);
    cluster_look_for_work();
}

void permits_regain(struct task *task, struct message *granted)
{
    find_absence(task->id)->rejoined = granted;
    db_job_request(&trading);
}

void permits_cancel_regain(struct task *task, UNUSED struct message *granted)
{
    find_absence(task->id)->rejoined = NULL;
}

void permits_end_await(uint64_t id)
{
    g_hash_table_remove(absences, &id);
}

bool permits_is_awaiting(uint64_t id)
{
    return find_absence(id);
}

bool places_any_aside(void)
{
    return absences && g_hash_table_size(absences) > 0;
}

void places_hear(enum news news)
{
    if ((news & (NEWS_WORK | NEWS_ENDED)) && places_any_aside())
        db_job_request(&trading);
}

GArray *places_aside(void)
{
    GArray *ids = ids_new();
    g_autoptr(GList) all = absences ? g_hash_table_get_keys(absences) : NULL;
    for (const GList *item = all; item; item = item->next)
        g_array_append_vals(ids, &((const struct absence *)item->data)->id, 1);
    return ids;
}

void places_close(void)
{
    clear_trade();
    g_clear_pointer(&absences, g_hash_table_unref);
}
