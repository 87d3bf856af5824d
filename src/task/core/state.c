#include "task/core/state.h"

#include "base/error.h"
#include "pool/pool.h"
#include "task/core/queue.h"
#include "task/core/request.h"

#define STEPS_PER_TURN 2000

struct engine engine;

const struct settings *engine_settings(void)
{
    return engine.settings;
}

struct store *engine_store(void)
{
    return engine.store;
}

bool engine_is_stopping(void)
{
    return engine.stopping;
}

void engine_async_work_start(struct async_work *async, enum shared_queue queue)
{
    async->pending = &engine.async_pending;
    engine.async_pending++;
    async_work_start(async, queue);
}

static void take_steps(struct message *message)
{
    struct stepper *stepper = CONTAINER_OF(message, struct stepper, message);
    for (int step = 0; step < STEPS_PER_TURN; step++) {
        if (!stepper->step(stepper)) {
            stepper->running = false;
            engine.stepping--;
            return;
        }
    }
    loop_post(message);
}

void stepper_start(struct stepper *stepper)
{
    if (stepper->running)
        return;
    stepper->running = true;
    engine.stepping++;
    stepper->message.deliver = take_steps;
    loop_later(&stepper->message);
}

void engine_update_hold(void)
{
    pools_hold(engine.unwritable || engine.recovering);
}

bool engine_can_write(GError **error)
{
    if (engine.stopped)
        return error_set(error, ERROR_UNAVAILABLE, TASKD_IS_STOPPING);
    if (engine.unwritable)
        g_propagate_error(error, write_error(WRITE_FAILED));
    return !engine.unwritable;
}

GError *write_error(enum write_result result)
{
    if (result == WRITE_TOO_LARGE)
        return g_error_new(
            TASKD_ERROR, ERROR_FULL,
            "this is larger than the whole store may be; send less, or raise taskd.store.max-size");
    if (result == WRITE_FULL_OF_KEYS)
        return g_error_new(TASKD_ERROR, ERROR_FULL,
                           "the store is full, mostly of idempotency keys, which are kept for 24 hours; use "
                           "fewer or shorter ones, try again later, or raise taskd.store.max-size");
    struct store_status status;
    store_read_status(engine.store, &status);
    if (result == WRITE_FULL)
        return g_error_new(TASKD_ERROR, ERROR_FULL,
                           "the store has no room for this beside its unfinished tasks; send less, try again "
                           "later, or raise taskd.store.max-size");
    if (result == WRITE_TOO_MANY || result == WRITE_QUEUE_FULL)
        return g_error_new(TASKD_ERROR, ERROR_FULL, TOO_MANY_UNFINISHED);
    if (result == WRITE_UNSETTLED)
        return g_error_new(TASKD_ERROR, ERROR_UNSETTLED, "it is not known whether the store took the change");
    return g_error_new(TASKD_ERROR, ERROR_UNAVAILABLE, "the store cannot be written (%s); try again later",
                       status.problem ?: "a commit failed");
}

struct change *write_add(struct store_write *write, enum change_kind kind)
{
    INVARIANT(write->count < WRITE_CHANGES);
    struct change *change = &write->changes[write->count++];
    *change = (struct change){.kind = kind};
    return change;
}

void write_add_metadata(struct store_write *write, const char *name, const char *text)
{
    *write_add(write, CHANGE_SET_METADATA) = (struct change){CHANGE_SET_METADATA, .name = name, .text = text};
}

void write_or_skip(struct store_write *write, void (*done)(struct store_write *, enum write_result))
{
    write->done = done;
    if (write->count)
        store_write(engine.store, write);
    else
        done(write, WRITE_DONE);
}

struct entry {
    struct store_write write;
    char *name;
    char *text;
};

static void entry_stored(struct store_write *write, UNUSED enum write_result result)
{
    struct entry *entry = CONTAINER_OF(write, struct entry, write);
    g_free(entry->name);
    g_free(entry->text);
    g_free(entry);
    engine.async_pending--;
}

void metadata_write(const char *name, const char *text)
{
    struct entry *entry = g_new(struct entry, 1);
    *entry = (struct entry){{.done = entry_stored, .must_persist = true}, g_strdup(name), g_strdup(text)};
    write_add_metadata(&entry->write, entry->name, entry->text);
    engine.async_pending++;
    store_write(engine.store, &entry->write);
}

void task_request_reply(struct task_request *request, const struct task_reply *reply)
{
    request->waiter = NULL;
    request->replied(request, reply);
}

void task_request_fail(struct task_request *request, GError *error)
{
    task_request_reply(request, &(struct task_reply){.error = error});
    g_error_free(error);
}

bool task_request_may_see(const struct task_request *request, const char *owner)
{
    return !request->own_only || request->owner == owner;
}

bool task_reply_is_final(const struct task_reply *reply)
{
    if (reply->record)
        return state_is_final(reply->record->state);
    uint32_t ended = 0;
    for (enum task_state state = STATE_SUCCEEDED; state < STATE_COUNT; state++)
        ended += reply->batch->states[state];
    return ended == reply->batch->total;
}
