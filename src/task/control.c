/* Cancel, retry and erase, for one task. Each answer's `count` is 1 if the task was changed. */
#include "task/control.h"

#include "base/error.h"
#include "base/id.h"
#include "task/batch.h"
#include "task/cluster.h"
#include "task/gates.h"
#include "task/keys.h"
#include "task/lookup.h"
#include "task/memory.h"
#include "task/outcome.h"
#include "task/parents.h"
#include "task/state.h"
#include "task/view.h"

struct order {
    struct inquiry step;
    struct inquiry *client;
    uint64_t id;
    bool changed;
    struct record *record; /* to be retried */
    GError *error;         /* why there is none */
    struct store_write write;
    struct message later;
};

/*
 * Retries in the order of their requests. Lookups end in any order, and a task retried out of turn would pass
 * another of its key, or be cancelled again by a parent that is still final.
 */
static GQueue retries;
static size_t reopening; /* writes under way */

static struct order *order_new(uint64_t id, struct inquiry *client)
{
    struct order *order = g_new0(struct order, 1);
    order->step = (struct inquiry){.owner = client->owner, .own_only = client->own_only};
    order->client = client;
    order->id = id;
    return order;
}

static void conclude(struct inquiry *step, const struct answer *answer)
{
    g_autofree struct order *order = CONTAINER_OF(step, struct order, step);
    struct answer counted = *answer;
    counted.count = order->changed;
    inquiry_answer(order->client, &counted);
    record_free(order->record);
}

/* Takes over the error. */
static void fail(struct order *order, GError *error)
{
    conclude(&order->step, &(struct answer){.error = error});
    g_error_free(error);
}

static void show(struct order *order, int64_t wait_ms)
{
    order->step.answered = conclude;
    order->step.wait_ms = wait_ms;
    order->step.parts = order->client->parts;
    lookup(order->id, SUBJECT_TASK, &order->step);
}

static void find_then(struct order *order, enum record_parts parts,
                      void (*found)(struct inquiry *, const struct answer *))
{
    order->step.answered = found;
    order->step.parts = parts;
    lookup(order->id, SUBJECT_TASK, &order->step);
}

/* True if its code has yet to stop. */
static bool cancel(struct task *task)
{
    task->cancelled = true;
    if (task_withdraw(task)) {
        task_advance(task);
        return false;
    }
    if (task->stage == STAGE_POOL)
        run_stop(task, STOP_CANCEL);
    return task->stage == STAGE_POOL;
}

static void ignore_cancel(UNUSED bool changed, UNUSED const GError *error, UNUSED void *context)
{
}

void control_cancel_quietly(uint64_t id)
{
    struct task *task = table_find(id);
    if (task && task->stage != STAGE_FINAL)
        cancel(task);
    else if (!task && engine.shared)
        cluster_cancel(id, ignore_cancel, NULL);
}

void task_cancel_claimed(uint64_t id)
{
    struct task *task = table_find(id);
    if (task)
        cancel(task);
}

static void cancelled_in_cluster(bool changed, const GError *error, void *context)
{
    struct order *order = context;
    order->changed = changed;
    if (error) {
        fail(order, g_error_copy(error));
        return;
    }
    task_cancel_claimed(order->id);
    show(order, 0);
}

static void cancel_elsewhere(struct inquiry *step, const struct answer *answer)
{
    struct order *order = CONTAINER_OF(step, struct order, step);
    if (answer->error)
        conclude(step, answer);
    else
        cluster_cancel(order->id, cancelled_in_cluster, order);
}

void tasks_cancel(uint64_t id, struct inquiry *inquiry)
{
    struct order *order = order_new(id, inquiry);
    struct task *task = table_find(id);
    GError *error = NULL;
    if (engine.shared && (!task || task->durable)) {
        find_then(order, 0, cancel_elsewhere);
    } else if (!task || task->stage == STAGE_FINAL || !inquiry_may_see(inquiry, task->lane->owner)) {
        show(order, 0);
    } else if (task->durable && !engine_can_write(&error)) {
        fail(order, error);
    } else {
        order->changed = !task->cancelled;
        show(order, cancel(task) ? 0 : WAIT_FOREVER);
    }
}

static void refresh(struct record *record)
{
    record->state = record->blocked ? STATE_WAITING : STATE_QUEUED;
    record->sequence = id_take(1);
    record->due_at = record->finished_at = 0;
    record->attempts_used = record->interruptions = 0;
    g_clear_pointer(&record->error, g_free);
}

static void retry_in_memory(struct task *task)
{
    memory_unretain(task);
    struct record *record = task_take_record(task);
    batch_count_retry(task, record->state);
    refresh(record);
    task_set_stage(task, STAGE_STORING);
    task->due = DUE_NOW;
    if (record->key)
        keys_join(task, record->key);
    parents_note(task, record);
    task_keep_record(task, record);
    task_advance(task);
}

static void reopened(struct store_write *write, enum write_result result)
{
    struct order *order = CONTAINER_OF(write, struct order, write);
    order->changed = result == WRITE_DONE;
    reopening--;
    if (result == WRITE_CONFLICT) {
        fail(order, g_error_new(TASKD_ERROR, ERROR_CONFLICT,
                                "the task has just been retried or erased by someone else"));
    } else if (result != WRITE_DONE) {
        fail(order, write_error(result));
    } else {
        if (!engine.shared)
            task_adopt_stored(order->record);
        show(order, 0);
    }
}

static bool can_retry(const struct order *order, struct task *task, GError **error)
{
    enum task_state state = task ? task_state(task) : order->record->state;
    if (!state_is_final(state) || state == STATE_SUCCEEDED)
        return error_set(error, ERROR_CONFLICT,
                         "the task is %s; only one that has ended without success can be retried",
                         state_name(state));
    if (engine.stopping)
        return error_set(error, ERROR_UNAVAILABLE, "taskd is stopping; try again once it is back");
    return table_has_room(reopening + 1, error) && (task || engine_can_write(error));
}

static void retry(struct order *order)
{
    struct task *task = table_find(order->id);
    if (task && task_is_claimed(task))
        task = NULL;
    if (order->error || !can_retry(order, task, &order->error)) {
        fail(order, order->error);
    } else if (task) {
        retry_in_memory(task);
        order->changed = true;
        show(order, 0);
    } else {
        refresh(order->record);
        order->write.done = reopened;
        write_add(&order->write, CHANGE_REOPEN)->record = order->record;
        reopening++;
        store_write(engine.store, &order->write);
    }
}

static void retry_found(struct inquiry *step, const struct answer *answer)
{
    struct order *order = CONTAINER_OF(step, struct order, step);
    if (answer->error)
        order->error = g_error_copy(answer->error);
    else
        order->record = record_copy(answer->record);
    while ((order = g_queue_peek_head(&retries)) && (order->record || order->error))
        retry(g_queue_pop_head(&retries));
}

void tasks_retry(uint64_t id, struct inquiry *inquiry)
{
    struct order *order = order_new(id, inquiry);
    g_queue_push_tail(&retries, order);
    find_then(order, 0, retry_found);
}

static void erased(struct store_write *write, enum write_result result)
{
    struct order *order = CONTAINER_OF(write, struct order, write);
    if (result == WRITE_DONE)
        conclude(&order->step, &(struct answer){0});
    else if (result == WRITE_CONFLICT)
        fail(order, g_error_new(TASKD_ERROR, ERROR_CONFLICT,
                                "another task still waits on this one; cancel that task first"));
    else
        fail(order, write_error(result));
}

static void erase_in_memory(struct message *message)
{
    struct order *order = CONTAINER_OF(message, struct order, later);
    struct task *task = table_find(order->id);
    if (task && task->stage == STAGE_FINAL) {
        memory_unretain(task);
        task_free(task);
    }
    erased(&order->write, WRITE_DONE);
}

static void erase_found(struct inquiry *step, const struct answer *answer)
{
    struct order *order = CONTAINER_OF(step, struct order, step);
    const struct task *task = table_find(order->id);
    GError *error = NULL;
    if (answer->error) {
        conclude(step, answer);
    } else if (!state_is_final(answer->record->state)) {
        fail(order, g_error_new(TASKD_ERROR, ERROR_CONFLICT,
                                "the task is %s; cancel it or wait for its end before erasing it",
                                state_name(answer->record->state)));
    } else if (task && !task->durable) {
        /* The answer still borrows its record. */
        order->later.deliver = erase_in_memory;
        loop_later(&order->later);
    } else if (!engine_can_write(&error)) {
        fail(order, error);
    } else {
        order->write.done = erased;
        write_add(&order->write, CHANGE_ERASE)->id = order->id;
        store_write(engine.store, &order->write);
    }
}

void tasks_erase(uint64_t id, struct inquiry *inquiry)
{
    find_then(order_new(id, inquiry), 0, erase_found);
}
