#include "model/cascade_plan.h"

#include <inttypes.h>

#include "base/id.h"

/* A task of the plan, or a batch that has one. */
struct reached {
    uint64_t id;
    uint64_t rank; /* its id, or more if a parent's is larger, as a node with a slow clock can cause */
    bool retried;
};

bool plan_is_candidate(const struct record *record)
{
    return record->state == STATE_CANCELLED && record->after && record->error &&
           g_str_has_prefix(record->error, AFTER_PREFIX);
}

static struct reached *reach(GHashTable *reached, uint64_t id, uint64_t rank)
{
    struct reached *entry = g_hash_table_lookup(reached, &id);
    if (!entry)
        g_hash_table_add(reached, entry = g_memdup2(&(struct reached){.id = id}, sizeof *entry));
    entry->rank = MAX(entry->rank, rank);
    return entry;
}

static struct reached *reach_task(GHashTable *reached, const struct plan_task *task, uint64_t rank)
{
    if (task->batch)
        reach(reached, task->batch, rank);
    return reach(reached, task->id, rank);
}

/* 0 if none of them has been reached. */
static uint64_t highest_rank(GHashTable *reached, const GArray *ids)
{
    uint64_t rank = 0;
    for (unsigned i = 0; i < ids->len; i++) {
        const struct reached *parent = g_hash_table_lookup(reached, &g_array_index(ids, uint64_t, i));
        rank = MAX(rank, parent ? parent->rank : 0);
    }
    return rank;
}

/* Whether it changed anything. Parents are nearly always older, so the first sweep does nearly all. */
static bool sweep(GHashTable *reached, GArray *plan, const GArray *candidates)
{
    bool changed = false;
    const GArray *after = NULL;
    uint64_t parents_rank = 0;
    for (unsigned i = candidates->len; i-- > 0;) {
        const struct plan_task *task = &g_array_index(candidates, struct plan_task, i);
        if (task->after != after)
            parents_rank = highest_rank(reached, after = task->after);
        const struct reached *known = g_hash_table_lookup(reached, &task->id);
        uint64_t rank = MAX(task->id, parents_rank + 1);
        if (!parents_rank || (known && (known->retried || known->rank >= rank)))
            continue;
        if (!known)
            g_array_append_vals(plan, &(struct plan_task){task->id, .batch = task->batch}, 1);
        reach_task(reached, task, rank);
        changed = true;
    }
    return changed;
}

static int compare_ranks(const void *a, const void *b, void *reached)
{
    const struct reached *first = g_hash_table_lookup(reached, a), *second = g_hash_table_lookup(reached, b);
    return COMPARE(first->rank, second->rank) ?: COMPARE(first->id, second->id);
}

void plan_extend(GArray *plan, unsigned retried, const GArray *candidates)
{
    g_autoptr(GHashTable) reached = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    for (unsigned i = 0; i < plan->len; i++) {
        const struct plan_task *task = &g_array_index(plan, struct plan_task, i);
        reach_task(reached, task, task->id)->retried = i < retried;
    }
    while (sweep(reached, plan, candidates))
        continue;
    if (plan->len > retried)
        qsort_r(&g_array_index(plan, struct plan_task, retried), plan->len - retried,
                sizeof(struct plan_task), compare_ranks, reached);
}

void plan_write_ids(GString *text, const GArray *ids)
{
    const uint64_t *all = &g_array_index(ids, uint64_t, 0);
    for (unsigned first = 0, end; first < ids->len; first = end) {
        for (end = first + 1; end < ids->len && all[end] == all[end - 1] + ID_STEP;)
            end++;
        g_string_append_printf(text, " %" PRIx64 " %x", all[first], end - first);
    }
}

GArray *plan_read_ids(const char *text)
{
    GArray *ids = g_array_new(false, false, sizeof(uint64_t));
    char *rest = (char *)text;
    for (uint64_t id; (id = g_ascii_strtoull(rest, &rest, 16));)
        for (uint32_t count = (uint32_t)g_ascii_strtoull(rest, &rest, 16); count; count--, id += ID_STEP)
            g_array_append_val(ids, id);
    return ids;
}
