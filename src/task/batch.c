#include "task/batch.h"

#include "base/id.h"
#include "base/sorted_set.h"
#include "task/lookup.h"
#include "task/view.h"

/* How many memory-only batches keep their counts after the last of their records has gone. */
#define REMEMBERED_BATCHES 100000

static int compare_ids(const void *a, const void *b)
{
    uint64_t first = ((const struct batch *)a)->record.id, second = ((const struct batch *)b)->record.id;
    return (first > second) - (first < second);
}

static struct sorted_set batches = {.compare = compare_ids};
static GQueue remembered;

struct batch *batch_find(uint64_t id)
{
    return sorted_set_find(&batches, &(struct batch){.record.id = id});
}

static bool take_first(void *batch, void *context)
{
    *(struct batch **)context = batch;
    return false;
}

/* A batch's tasks have the ids that follow its own. */
static struct batch *find_around(const struct task *task)
{
    struct batch *batch = NULL;
    if (task->in_batch)
        sorted_set_descend(&batches, &(struct batch){.record.id = task->id}, take_first, &batch);
    return batch;
}

uint64_t batch_of(const struct task *task)
{
    return task->in_batch ? find_around(task)->record.id : 0;
}

static void batch_free(struct batch *batch)
{
    sorted_set_remove(&batches, batch);
    g_free(batch);
}

void batch_join(struct task *task, const struct record *record)
{
    struct batch *batch = batch_find(record->batch);
    if (!batch) {
        batch = g_new(struct batch, 1);
        *batch = (struct batch){{.id = record->batch, .owner = record->owner}, .durable = task->durable};
        sorted_set_add(&batches, batch);
    }
    batch->record.total++;
    batch->unfinished++;
    batch->members++;
    batch->last_id = MAX(batch->last_id, task->id);
    task->in_batch = true;
}

void batch_count_end(struct task *task, enum task_state state)
{
    struct batch *batch = find_around(task);
    if (!batch)
        return;
    batch->record.states[state]++;
    if (--batch->unfinished == 0)
        waiters_wake(batch->record.id, NULL);
}

void batch_count_retry(struct task *task, enum task_state state)
{
    struct batch *batch = find_around(task);
    if (batch) {
        batch->record.states[state]--;
        batch->unfinished++;
    }
}

void batch_leave(struct task *task)
{
    struct batch *batch = find_around(task);
    if (!batch || --batch->members)
        return;
    if (batch->durable) {
        batch_free(batch);
        return;
    }
    g_queue_push_tail(&remembered, batch);
    if (remembered.length > REMEMBERED_BATCHES)
        batch_free(g_queue_pop_head(&remembered));
}

struct tally {
    struct batch_record *record;
    uint32_t counted;
};

static bool count_task(void *item, void *context)
{
    struct task *task = item;
    struct tally *tally = context;
    if (task->id < tally->record->id)
        return false;
    if (task->in_batch) {
        tally->record->states[task_state(task)]++;
        tally->counted++;
    }
    return true;
}

void batch_add_live_states(struct batch_record *record)
{
    struct tally tally = {record, 0};
    table_descend(false, record->id + (record->total + 1) * ID_STEP, count_task, &tally);

    /* The store's counts are a moment older or newer than the table's. In between, a task was running. */
    uint32_t rest = record->total - tally.counted;
    for (enum task_state state = STATE_COUNT - 1; state_is_final(state); state--) {
        record->states[state] = MIN(record->states[state], rest);
        rest -= record->states[state];
    }
    record->states[STATE_RUNNING] += rest;
}
