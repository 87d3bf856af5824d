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

void candidates_trim(struct candidates *candidates)
{
    GArray *ids = candidates->ids;
    ids_sort_unique(ids, id_compare_newest_first);
    g_array_set_size(ids, MIN(ids->len, candidates->max));
    if (ids->len && ids->len == candidates->max)
        candidates->lowest = g_array_index(ids, uint64_t, ids->len - 1);
}

void candidates_finish(struct candidates *candidates, struct scan *scan)
{
    scan->ended = candidates->ids->len < candidates->max;
    scan->filter.before = candidates->lowest;
    g_clear_pointer(&candidates->ids, g_array_unref);
}
