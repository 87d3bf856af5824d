/*
 * A suspended task waits as one that is not due does, for ever if it has no deadline, and so costs no more.
 * Its signal or the end of its children makes it due: see task_wake. To be woken too soon is harmless, since
 * the handler then suspends again.
 */
#include "task/local/internal.h"
#include "task/query/batch.h"

static bool is_unfinished(uint64_t batch_id)
{
    const struct batch *batch = batch_find(batch_id);
    return batch && batch->unfinished;
}

/* The store has looked for a durable task's signal. */
static bool still_waits(const struct record *record)
{
    if (record->suspended_kind == STEP_MAP)
        return is_unfinished(record->suspended_batch);
    return record->suspended_kind != STEP_SIGNAL || !steps_find(record->signals, record->suspended_in);
}

static void wait_until(struct task *task, int64_t deadline)
{
    task->due = DUE_WALL_MS;
    task->time = deadline ?: END_OF_TIME_MS;
}

void suspension_begin(struct task *task, const struct record *record)
{
    task->resumes = record->suspended_in;
    if (record_is_suspended(record) && still_waits(record))
        wait_until(task, record->due_at);
}

struct map_wait {
    uint64_t task;
    uint64_t batch;
};

static GArray *recovered_maps;

void suspension_recover(struct task *task, const struct record *record)
{
    if (!record_is_suspended(record))
        return;
    wait_until(task, record->due_at);
    if (record->suspended_kind != STEP_MAP)
        return;
    recovered_maps = recovered_maps ?: g_array_new(false, false, sizeof(struct map_wait));
    g_array_append_vals(recovered_maps, &((struct map_wait){task->id, record->suspended_batch}), 1);
}

void suspension_end_recovery(void)
{
    g_autoptr(GArray) waits = g_steal_pointer(&recovered_maps);
    for (unsigned i = 0; waits && i < waits->len; i++)
        if (!is_unfinished(g_array_index(waits, struct map_wait, i).batch))
            task_wake(g_array_index(waits, struct map_wait, i).task);
}
