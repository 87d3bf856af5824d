#include <sanitizer/asan_interface.h>

#include "base/error.h"
#include "base/sorted_set.h"
#include "task/batch.h"
#include "task/keys.h"
#include "task/limits.h"
#include "task/memory.h"
#include "task/state.h"
#include "task/stopping.h"

#define SLAB_TASKS 1024
/* The reserve is for tasks with few others ahead of them, so that one backlog does not slow all types. */
#define CACHE_BYTES ((size_t)8 << 20)
#define CACHE_WITH_RESERVE_BYTES ((size_t)64 << 20)
#define SHORT_BACKLOG 1024

static int compare_ids(const void *a, const void *b)
{
    uint64_t first = ((const struct task *)a)->id, second = ((const struct task *)b)->id;
    return (first > second) - (first < second);
}

static struct sorted_set unfinished = {.compare = compare_ids}, finished = {.compare = compare_ids};
static size_t counts[2][STAGE_COUNT];
static size_t cached_bytes;

/* Entries come from slabs: among short-lived records on the heap, they would pin every page of it. */
static GSList *slabs;
static struct job *spare;

static void recycle(struct task *task)
{
    task->job.next = spare;
    spare = &task->job;
    ASAN_POISON_MEMORY_REGION(task, sizeof *task);
}

static struct task *allocate(void)
{
    if (!spare) {
        struct task *slab = g_new(struct task, SLAB_TASKS);
        slabs = g_slist_prepend(slabs, slab);
        for (size_t i = SLAB_TASKS; i > 0; i--)
            recycle(&slab[i - 1]);
    }
    struct task *task = CONTAINER_OF(spare, struct task, job);
    ASAN_UNPOISON_MEMORY_REGION(task, sizeof *task);
    spare = task->job.next;
    return task;
}

struct task *task_new(const struct record *record, bool durable)
{
    struct task *task = allocate();
    *task = (struct task){
        .job.priority = record->priority,
        .id = record->id,
        .time = record->due_at,
        .lane = kind_lane(kind_get(record->type), record->executor, record->owner),
        .durable = durable,
        .pristine = !record->attempt_count && !record->after && record->sequence <= record->id,
        .due = record->due_at ? DUE_WALL_MS : DUE_NOW,
        .blocked = record->blocked,
    };
    counts[durable][STAGE_ADMITTING]++;
    task->lane->tasks++;
    if (task_is_claimed(task))
        return task;
    if (record->key)
        keys_join(task, record->key);
    if (record->batch)
        batch_join(task, record);
    return task;
}

void task_free(struct task *task)
{
    if (task->stage != STAGE_ADMITTING)
        sorted_set_remove(task->stage == STAGE_FINAL ? &finished : &unfinished, task);
    counts[task->durable][task->stage]--;
    task->lane->tasks--;
    keys_leave(task);
    limits_release(task);
    batch_leave(task);
    record_free(task_take_record(task));
    recycle(task);
    stopping_check();
}

void task_enter(struct task *task)
{
    sorted_set_add(&unfinished, task);
    task_set_stage(task, STAGE_STORING);
}

void task_set_stage(struct task *task, enum stage stage)
{
    if ((stage == STAGE_FINAL) != (task->stage == STAGE_FINAL)) {
        sorted_set_remove(stage == STAGE_FINAL ? &unfinished : &finished, task);
        sorted_set_add(stage == STAGE_FINAL ? &finished : &unfinished, task);
    }
    counts[task->durable][task->stage]--;
    counts[task->durable][stage]++;
    task->stage = stage;
    stopping_check();
}

bool task_is_claimed(const struct task *task)
{
    return task->durable && engine.shared;
}

bool task_would_keep_record(const struct task *task)
{
    if (!task->durable || engine.shared)
        return true;
    if (task->blocked || task->due != DUE_NOW)
        return false;
    return cached_bytes < (task->lane->tasks <= SHORT_BACKLOG ? CACHE_WITH_RESERVE_BYTES : CACHE_BYTES);
}

void task_keep_record(struct task *task, struct record *record)
{
    if (!task_would_keep_record(task)) {
        record_free(record);
        return;
    }
    task->record = record;
    if (task->durable)
        cached_bytes += record_weight(record);
    else
        memory_charge(sizeof *task + record_weight(record));
}

struct record *task_take_record(struct task *task)
{
    if (task->record && task->durable)
        cached_bytes -= record_weight(task->record);
    else if (task->record)
        engine_release_memory(sizeof *task + record_weight(task->record));
    return g_steal_pointer(&task->record);
}

struct task *table_find(uint64_t id)
{
    const struct task probe = {.id = id};
    return sorted_set_find(&unfinished, &probe) ?: sorted_set_find(&finished, &probe);
}

struct task *table_oldest_unfinished(void)
{
    return sorted_set_first(&unfinished);
}

void table_descend(bool final, uint64_t before, bool (*visit)(void *task, void *context), void *context)
{
    sorted_set_descend(final ? &finished : &unfinished, &(struct task){.id = before}, visit, context);
}

static bool fill_backwards(void *task, void *context)
{
    void ***end = context;
    *--*end = task;
    return true;
}

GPtrArray *table_unfinished(void)
{
    GPtrArray *tasks = g_ptr_array_sized_new(unfinished.length + 1);
    g_ptr_array_set_size(tasks, (int)unfinished.length);
    void **end = tasks->pdata + tasks->len;
    table_descend(false, UINT64_MAX, fill_backwards, &end);
    return tasks;
}

size_t table_count(bool durable, enum stage stage)
{
    return counts[durable][stage];
}

size_t table_pending(void)
{
    return unfinished.length + counts[false][STAGE_ADMITTING] + counts[true][STAGE_ADMITTING];
}

bool table_has_room(size_t count, GError **error)
{
    return table_pending() + count <= (size_t)engine.settings->limits.pending ||
           error_set(error, ERROR_FULL,
                     "%zu tasks are unfinished; try again later, or raise taskd.limits.pending",
                     table_pending());
}
