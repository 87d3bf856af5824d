#include "task/query/batch.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/sorted_set.h"
#include "task/core/dispatch.h"
#include "task/query/lookup.h"

/* How many memory-only batches keep their counts after the last of their records has gone. */
#define REMEMBERED_BATCHES 100000
/* Counting a large batch's states visits each task, so it gets a small share of the loop's time. */
#define LARGE_BATCH 5000
#define RECOUNT_REST_FACTOR 20

_Static_assert(offsetof(struct batch, record.id) == 0, "for id_compare");
static struct sorted_set batches = {.compare = id_compare};
static GQueue remembered;

struct batch *batch_find(uint64_t id)
{
    return sorted_set_find(&batches, &id);
}

/* A batch's tasks have the ids that follow its own. */
static struct batch *find_around(const struct task *task)
{
    return task->in_batch ? sorted_set_last_below(&batches, &task->id) : NULL;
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
        *batch = (struct batch){{.id = record->batch, .owner = record->owner},
                                .durable = task->durable,
                                .parent = record->parent};
        sorted_set_add(&batches, batch);
    }
    batch->record.total++;
    batch->unfinished++;
    batch->members++;
    batch->last_id = MAX(batch->last_id, task->id);
    task->in_batch = true;
}

static void leave(struct batch *batch)
{
    if (--batch->members)
        return;
    if (batch->durable) {
        batch_free(batch);
        return;
    }
    g_queue_push_tail(&remembered, batch);
    if (remembered.length > REMEMBERED_BATCHES)
        batch_free(g_queue_pop_head(&remembered));
}

void batches_observe(struct task *task, enum stage from)
{
    struct batch *batch = task->stage >= STAGE_FINAL || from == STAGE_FINAL ? find_around(task) : NULL;
    if (!batch)
        return;
    if (task->stage == STAGE_GONE) {
        leave(batch);
    } else if (from == STAGE_FINAL) {
        batch->record.states[task->final_state]--;
        batch->unfinished++;
    } else {
        batch->record.states[task->final_state]++;
        if (--batch->unfinished == 0) {
            task_wake(batch->parent);
            waiters_wake(batch->record.id, NULL);
        }
    }
}

static bool count_task(void *item, void *context)
{
    struct task *task = item;
    struct batch *batch = context;
    if (task->id < batch->record.id)
        return false;
    batch->live_states[task_state(task)] += task->in_batch;
    return true;
}

static void count_live_states(struct batch *batch)
{
    int64_t began_us = clock_steady_us();
    if (batch->unfinished >= LARGE_BATCH && began_us < batch->recount_us)
        return;
    memset(batch->live_states, 0, sizeof batch->live_states);
    table_descend(false, batch->last_id + 1, count_task, batch);
    batch->recount_us = began_us + (clock_steady_us() - began_us) * RECOUNT_REST_FACTOR;
}

void batch_add_live_states(struct batch_record *record)
{
    struct batch *batch = batch_find(record->id);
    uint32_t rest = record->total;
    if (batch) {
        count_live_states(batch);
        uint32_t unfinished = MIN(batch->unfinished, rest);
        for (int state = STATE_RUNNING; state >= 0; state--) {
            record->states[state] = MIN(batch->live_states[state], unfinished);
            unfinished -= record->states[state];
            rest -= record->states[state];
        }
    }
    /* The store's counts are a moment older or newer than the table's. In between, a task was running. */
    for (enum task_state state = STATE_COUNT - 1; state_is_final(state); state--) {
        record->states[state] = MIN(record->states[state], rest);
        rest -= record->states[state];
    }
    record->states[STATE_RUNNING] += rest;
}
