#include "task/core/task.h"

#include <sanitizer/asan_interface.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/sorted_set.h"
#include "task/core/memory.h"
#include "task/core/queue.h"
#include "task/core/task_type.h"

#define TO(stage) (1U << STAGE_##stage)
#define TO_GATES (TO(PARENTS) | TO(SUSPENDED) | TO(TIME) | TO(KEY) | TO(HANDLER) | TO(LIMIT) | TO(PARKED))

static const unsigned legal_moves[STAGE_COUNT] = {
    [STAGE_ADMITTING] = TO(MOVING) | TO(STORING) | TO(GONE),
    [STAGE_MOVING] = TO_GATES | TO(POOL) | TO(STORING) | TO(FINAL),
    [STAGE_PARENTS... STAGE_PARKED] = TO(MOVING),
    [STAGE_POOL] = TO(MOVING) | TO(STORING),
    /* Back into its pool if its eviction was not stored; gone if a shared store has taken it back. */
    [STAGE_STORING] = TO(MOVING) | TO(POOL) | TO(FINAL) | TO(GONE),
    [STAGE_FINAL] = TO(MOVING) | TO(GONE),
};

#define OBSERVERS_MAX 12
#define SLAB_TASKS 1024
/* The reserve is for tasks with few others ahead of them, so that one backlog does not slow all types. */
#define CACHE_BYTES ((size_t)8 << 20)
#define CACHE_WITH_RESERVE_BYTES ((size_t)64 << 20)
#define SHORT_BACKLOG 1024

static int compare_ids(const void *a, const void *b)
{
    return COMPARE(((const struct task *)a)->id, ((const struct task *)b)->id);
}

static struct sorted_set unfinished = {.compare = compare_ids}, finished = {.compare = compare_ids};
static size_t counts[2][STAGE_COUNT];
static size_t cached_bytes;
static task_observer *observers[OBSERVERS_MAX + 1];

/* Entries come from slabs: among short-lived records on the heap, they would pin every page of it. */
static GSList *slabs;
static struct job *spare[TASK_PARTS_END]; /* by their parts */

_Static_assert(sizeof(struct task) <= 72, "a million may wait");

static void recycle(struct task *task, unsigned parts)
{
    task->job.next = spare[parts];
    spare[parts] = &task->job;
    ASAN_POISON_MEMORY_REGION(task, task_part_offset(parts, TASK_PARTS_END));
}

static struct task *allocate(unsigned parts)
{
    size_t size = task_part_offset(parts, TASK_PARTS_END);
    if (!spare[parts]) {
        char *slab = g_malloc(size * SLAB_TASKS);
        slabs = g_slist_prepend(slabs, slab);
        for (size_t i = SLAB_TASKS; i > 0; i--)
            recycle((void *)(slab + (i - 1) * size), parts);
    }
    struct task *task = CONTAINER_OF(spare[parts], struct task, job);
    ASAN_UNPOISON_MEMORY_REGION(task, size);
    spare[parts] = task->job.next;
    return task;
}

static void clear_parts(struct task *task)
{
    memset(task + 1, 0, task_part_offset(task->parts, TASK_PARTS_END) - sizeof *task);
    for (enum task_part part = TASK_KEY; part <= TASK_UNIQUE; part++)
        if (task->parts & part)
            ((struct label *)task_part(task, part))->offset = (uint8_t)task_part_offset(task->parts, part);
}

struct task *task_new(const struct record *record, bool durable)
{
    unsigned parts = (record->key ? TASK_KEY : 0) | (record->unique ? TASK_UNIQUE : 0) |
                     (record->group ? TASK_GROUP : 0) | (record->expires_at ? TASK_EXPIRY : 0);
    struct task *task = allocate(parts);
    *task = (struct task){
        .job.priority = record->priority,
        .id = record->id,
        .time = record->due_at,
        .class = task_class_get(task_type_get(record->type), record->executor, record->owner),
        .durable = durable,
        .parts = parts,
        .started = record_has_started(record),
        .pristine = !record->attempt_count && !record->after && record->sequence <= record->id,
        .due = record->due_at ? DUE_WALL_MS : DUE_NOW,
        .blocked = record->blocked,
        .resumes = record->suspended_in != NULL,
    };
    if (parts)
        clear_parts(task);
    counts[durable][STAGE_ADMITTING]++;
    task->class->in_stage[durable][STAGE_ADMITTING]++;
    task->class->tasks++;
    return task;
}

void task_observe(task_observer *observer)
{
    size_t count = 0;
    while (observers[count])
        count++;
    INVARIANT(count < OBSERVERS_MAX);
    observers[count] = observer;
}

static struct sorted_set *set_for(const struct task *task, enum stage stage)
{
    if (stage == STAGE_FINAL)
        return task->durable ? NULL : &finished;
    return stage == STAGE_ADMITTING || stage == STAGE_GONE ? NULL : &unfinished;
}

void task_transition(struct task *task, enum stage to)
{
    enum stage from = task->stage;
    INVARIANT(legal_moves[from] & 1U << to);
    struct sorted_set *left = set_for(task, from), *entered = set_for(task, to);
    if (left && left != entered)
        sorted_set_remove(left, task);
    if (entered && entered != left)
        sorted_set_add(entered, task);
    counts[task->durable][from]--;
    counts[task->durable][to]++;
    task->class->in_stage[task->durable][from]--;
    task->class->in_stage[task->durable][to]++;
    task->stage = to;
    for (task_observer **observer = observers; *observer; observer++)
        (*observer)(task, from);
}

void task_finish(struct task *task, enum task_state state, struct record *record)
{
    INVARIANT(!task->record && state_is_final(state));
    task->class->type->ended[state]++;
    task->final_state = state;
    task->cancelled = task->awaited = false;
    if (task->durable) {
        task->record = record; /* for the observers alone, so it does not count as cached */
        task_transition(task, STAGE_FINAL);
        g_clear_pointer(&task->record, record_free);
        task_free(task);
    } else {
        task_keep_record(task, record);
        task_transition(task, STAGE_FINAL);
        memory_retain(task);
    }
}

void task_free(struct task *task)
{
    task_transition(task, STAGE_GONE);
    task->class->tasks--;
    record_free(task_take_record(task));
    recycle(task, task->parts);
}

void task_set_delay(struct task *task, int64_t delay_ms)
{
    task->due = delay_ms ? DUE_STEADY_US : DUE_NOW;
    task->time = clock_steady_us() + delay_ms * 1000;
}

void task_set_waited(struct task *task, int64_t waited_ms)
{
    task->due = DUE_NOW;
    task->time = clock_steady_us() - MAX(waited_ms, 0) * 1000;
    task->has_waited = true;
}

bool task_is_current(const struct task *task)
{
    return !(task_queue(task)->stored_states & UNFINISHED_STATES);
}

bool task_would_keep_record(const struct task *task)
{
    /* A claimed task's record has its fence, which a reading of the store would lack. */
    if (!task->durable || !task_is_current(task))
        return true;
    if (task->blocked || task->due != DUE_NOW)
        return false;
    return cached_bytes < (task->class->tasks <= SHORT_BACKLOG ? CACHE_WITH_RESERVE_BYTES : CACHE_BYTES);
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
        memory_release(sizeof *task + record_weight(task->record));
    return g_steal_pointer(&task->record);
}

void task_put_step(struct task *task, const struct record *record, struct steps **steps, struct step *step)
{
    size_t before = steps_weight(*steps);
    steps_put(steps, step);
    if (task->record == record && task->durable) {
        cached_bytes += steps_weight(*steps) - before;
    } else if (task->record == record) {
        memory_charge(steps_weight(*steps));
        memory_release(before);
    }
}

struct task *table_find(uint64_t id)
{
    const struct task probe = {.id = id};
    return sorted_set_find(&unfinished, &probe) ?: sorted_set_find(&finished, &probe);
}

struct task *table_find_current(uint64_t id)
{
    struct task *task = table_find(id);
    return task && task_is_current(task) ? task : NULL;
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
           error_set(error, ERROR_FULL, TOO_MANY_UNFINISHED);
}
