/* Claimed tasks that await a child, and their places under `concurrency`. */
#include "task/cluster_parts.h"

struct absence {
    uint64_t id;
    uint64_t child;
    bool told; /* the database knows, or is being told */
    bool asked;
    void (*rejoined)(void *context); /* set once it wants its place back */
    void *context;
};

static GHashTable *absences; /* by id */

/* Shared with the chores' threads. */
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
        struct absence absence = *found;
        cluster_forget_aside(absence.id);
        absence.rejoined(absence.context);
    }
}

static struct chore trading = {.name = "move the places of awaiting tasks",
                               .thread = CHORES_WORK,
                               .prepare = prepare_trade,
                               .work = trade_places,
                               .done = traded};

void cluster_step_aside(uint64_t id, uint64_t child)
{
    if (!absences)
        absences = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    struct absence absence = {.id = id, .child = child};
    g_hash_table_add(absences, g_memdup2(&absence, sizeof absence));
    chore_request(&trading);
}

void cluster_rejoin(uint64_t id, void (*rejoined)(void *context), void *context)
{
    struct absence *absence = find_absence(id);
    if (!absence) {
        rejoined(context);
        return;
    }
    absence->rejoined = rejoined;
    absence->context = context;
    chore_request(&trading);
}

void cluster_forget_aside(uint64_t id)
{
    if (absences)
        g_hash_table_remove(absences, &id);
}

bool cluster_is_awaited(const struct record *child)
{
    return child->parent && find_absence(child->parent);
}

bool places_any_aside(void)
{
    return absences && g_hash_table_size(absences) > 0;
}

void places_hear(enum news news)
{
    if ((news & (NEWS_WORK | NEWS_ENDED)) && places_any_aside())
        chore_request(&trading);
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
