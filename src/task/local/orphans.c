/* The children that the last daemon had yet to cancel. */
#include "base/id.h"
#include "task/attempt/run.h"
#include "task/local/internal.h"

struct child {
    uint64_t parent; /* first, for id_compare */
    uint64_t id;
    uint64_t sequence;
};

/* What is stored of the parent that was last asked about. */
struct parent {
    uint64_t id;
    struct record *record;
    GArray *step_children; /* sorted; NULL unless it has ended without success */
};

static GArray *children;

void orphans_consider(const struct record *record)
{
    if (!record->parent || !record->depth)
        return;
    const struct task *parent = table_find(record->parent);
    if (parent && parent->resumes)
        return;
    children = children ?: g_array_new(false, false, sizeof(struct child));
    g_array_append_vals(children, &((struct child){record->parent, record->id, record->sequence}), 1);
}

static void read_parent(struct parent *parent, uint64_t id)
{
    record_free(parent->record);
    g_clear_pointer(&parent->step_children, g_array_unref);
    *parent = (struct parent){id, .record = id ? store_get(engine.store, id, PART_STEPS, NULL) : NULL};
    if (parent->record && parent->record->state > STATE_SUCCEEDED) {
        parent->step_children = steps_children(parent->record->steps);
        g_array_sort(parent->step_children, id_compare);
    }
}

/* One that was retried by hand since its parent's attempt ended is wanted. */
static bool is_orphan(const struct child *child, const struct parent *parent)
{
    const struct task *task = table_find(parent->id);
    const struct record *record = parent->record;
    if (task)
        return record && !task->resumes && child->sequence == child->id &&
               child->id > (record->steps ? record->steps->last_child : 0);
    return parent->step_children &&
           (child->sequence == child->id || id_instant(child->sequence) <= record->finished_at) &&
           g_array_binary_search(parent->step_children, &child->id, id_compare, NULL);
}

void orphans_cancel(void)
{
    g_autoptr(GArray) found = g_steal_pointer(&children);
    struct parent parent = {0};
    if (found)
        g_array_sort(found, id_compare);
    for (unsigned i = 0; found && i < found->len; i++) {
        const struct child *child = &g_array_index(found, struct child, i);
        if (child->parent != parent.id)
            read_parent(&parent, child->parent);
        if (is_orphan(child, &parent))
            task_cancel_quietly(child->id);
    }
    read_parent(&parent, 0);
}
