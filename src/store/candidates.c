#include "base/id.h"
#include "store/scan.h"

struct candidates candidates_for(const struct scan *scan)
{
    uint64_t before = MIN(scan->filter.before ?: UINT64_MAX, (uint64_t)INT64_MAX);
    return (struct candidates){MAX(scan->filter.from, 1), before - 1, scan->step,
                               g_array_new(false, false, sizeof(uint64_t))};
}

void candidates_add_run(struct candidates *candidates, struct id_run run)
{
    uint64_t id = run.last;
    if (run.first > candidates->highest)
        return;
    if (id > candidates->highest)
        id -= (id - candidates->highest + ID_STEP - 1) / ID_STEP * ID_STEP;
    for (size_t n = 0; n < candidates->max && id >= MAX(run.first, candidates->lowest); n++, id -= ID_STEP)
        g_array_append_val(candidates->ids, id);
    if (candidates->ids->len > 4 * candidates->max)
        candidates_trim(candidates);
}

static int newest_first(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a < b) - (a > b);
}

void candidates_trim(struct candidates *candidates)
{
    g_array_sort(candidates->ids, newest_first);
    uint64_t *ids = (uint64_t *)(void *)candidates->ids->data;
    unsigned kept = 0;
    for (unsigned i = 0; i < candidates->ids->len && kept < candidates->max; i++)
        if (!kept || ids[i] != ids[kept - 1])
            ids[kept++] = ids[i];
    if (kept && kept == candidates->max)
        candidates->lowest = ids[kept - 1];
    g_array_set_size(candidates->ids, kept);
}

void candidates_finish(struct candidates *candidates, struct scan *scan)
{
    scan->ended = candidates->ids->len < candidates->max;
    scan->filter.before = candidates->lowest;
    g_clear_pointer(&candidates->ids, g_array_unref);
}
