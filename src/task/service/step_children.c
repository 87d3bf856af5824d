/*
 * A step's children end with a task that does not succeed. A shared store sees to those that it has. The
 * stores spare them from retention; memory-only ones are pinned here, until their task succeeds or is gone.
 */
#include "base/id.h"
#include "task/core/memory.h"
#include "task/core/queue.h"
#include "task/service/wiring.h"

#define READ_AT_ONCE 256

struct abandoned {
    uint64_t parent;
    GArray *ids;        /* those that are left */
    bool store_cancels; /* its own share of them */
};

static GQueue abandoned;

/* Newest first, or cancelling one child would let the next one start. */
static bool cancel_next(UNUSED struct stepper *stepper)
{
    struct abandoned *next = g_queue_peek_head(&abandoned);
    if (!next)
        return false;
    const struct task *parent = table_find(next->parent);
    if (!next->ids->len || (parent && parent->stage != STAGE_FINAL)) {
        g_array_unref(next->ids);
        g_free(g_queue_pop_head(&abandoned));
        return true;
    }
    uint64_t id = g_array_index(next->ids, uint64_t, next->ids->len - 1);
    g_array_set_size(next->ids, next->ids->len - 1);
    if (!next->store_cancels || table_find_current(id))
        task_cancel_quietly(id);
    return true;
}

static bool has_step_children(const struct record *record)
{
    return record && record->steps && record->steps->has_children;
}

static void abandon(const struct record *record, bool store_cancels)
{
    static struct stepper stepper = {.step = cancel_next};
    if (!has_step_children(record))
        return;
    struct abandoned added = {record->id, steps_children(record->steps), store_cancels};
    g_queue_push_tail(&abandoned, g_memdup2(&added, sizeof added));
    stepper_start(&stepper);
}

/* Tasks that have ended without their records in memory. What a stop leaves undone, the next start does. */
static GArray *unread;
static struct {
    struct async_work async;
    uint64_t ids[READ_AT_ONCE];
    struct record *records[READ_AT_ONCE];
    unsigned count;
} reading;

static void read_steps(UNUSED struct async_work *async)
{
    for (unsigned i = 0; i < reading.count; i++)
        reading.records[i] = store_get(engine.store, reading.ids[i], PART_STEPS, NULL);
}

static void read_next(void);

static void steps_were_read(UNUSED struct async_work *async)
{
    for (unsigned i = 0; i < reading.count; i++) {
        if (!engine.stopped)
            abandon(reading.records[i], false);
        record_free(reading.records[i]);
    }
    read_next();
}

static void read_next(void)
{
    reading.count = engine.stopped ? 0 : MIN(unread->len, READ_AT_ONCE);
    if (!reading.count)
        return;
    memcpy(reading.ids, &g_array_index(unread, uint64_t, unread->len - reading.count),
           reading.count * sizeof(uint64_t));
    g_array_set_size(unread, unread->len - reading.count);
    reading.async = (struct async_work){.work = read_steps, .done = steps_were_read};
    engine_async_work_start(&reading.async, QUEUE_QUICK);
}

static void each_child(GArray *ids, void (*apply)(uint64_t id))
{
    for (unsigned i = 0; i < ids->len; i++)
        apply(g_array_index(ids, uint64_t, i));
    g_array_unref(ids);
}

void step_children_pin(const struct step *step)
{
    each_child(step_children(step), memory_pin);
}

void step_children_observe(struct task *task, enum stage from)
{
    bool has_ended = task->stage == STAGE_FINAL, succeeded = task->final_state == STATE_SUCCEEDED;
    if (!has_ended && (task->stage != STAGE_GONE || from != STAGE_FINAL))
        return;
    if (!task->durable && has_ended == succeeded && has_step_children(task->record))
        each_child(steps_children(task->record->steps), memory_unpin);
    if (!has_ended || succeeded)
        return;
    if (task->record) {
        abandon(task->record, !task_is_current(task));
    } else if (!task->pristine && !task->blocked && task_is_current(task)) {
        ids_append(&unread, task->id);
        if (!reading.count)
            read_next();
    }
}
