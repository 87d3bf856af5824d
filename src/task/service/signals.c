/*
 * Sending a signal. No wake-up is lost, because one thread orders each signal and its task's suspension, and
 * whichever comes second wakes the task: the loop for a memory-only task, and otherwise the store.
 */
#include "base/error.h"
#include "task/core/dispatch.h"
#include "task/query/lookup.h"
#include "task/service/service.h"

struct sending {
    struct task_request lookup;
    struct task_request *client;
    uint64_t id;
    struct step *signal;
    struct store_write write;
    struct async_work async;
    GError *error;
};

static void conclude(struct sending *sending)
{
    if (sending->error)
        task_request_fail(sending->client, sending->error);
    else
        task_request_reply(sending->client, &(struct task_reply){0});
    step_free(sending->signal);
    g_free(sending);
}

/* For a signal that is not new, or has no room. */
static void explain_refusal(struct sending *sending, GBytes *earlier, enum task_state state)
{
    bool repeats = earlier && g_bytes_equal(earlier, sending->signal->value);
    if (state_is_final(state))
        error_set(&sending->error, repeats ? ERROR_REPEATED : ERROR_CONFLICT,
                  "the task is %s, so it takes no more signals%s", state_name(state),
                  repeats ? "; it already has this one" : "");
    else if (earlier && !repeats)
        error_set(&sending->error, ERROR_CONFLICT,
                  "the task already has the signal %s with another value; each name is sent once",
                  sending->signal->name);
    else if (!earlier)
        error_set(&sending->error, ERROR_TOO_LARGE, TOO_MANY_SIGNALS);
}

static void send_in_memory(struct sending *sending, struct task *task)
{
    struct record *record = (struct record *)task_view_record_of(task);
    const struct step *earlier = steps_find(record->signals, sending->signal->name);
    size_t size = g_bytes_get_size(sending->signal->value);
    if (earlier || task->stage == STAGE_FINAL || steps_count(record->signals) >= SIGNALS_MAX ||
        (record->signals ? record->signals->bytes : 0) + size > STEPS_BYTES_MAX) {
        explain_refusal(sending, earlier ? earlier->value : NULL, task_state(task));
    } else if (memory_make_room(size, &sending->error)) {
        task_put_step(task, record, &record->signals, step_copy(sending->signal));
        if (record->suspended_kind == STEP_SIGNAL && g_str_equal(record->suspended_in, sending->signal->name))
            task_wake(task->id);
    }
    conclude(sending);
}

static void read_conflict(struct async_work *async)
{
    struct sending *sending = CONTAINER_OF(async, struct sending, async);
    g_autoptr(GBytes) earlier =
        store_get_signal(engine.store, sending->id, sending->signal->name, &sending->error);
    g_autoptr(stored_record) record =
        sending->error ? NULL : store_get(engine.store, sending->id, 0, &sending->error);
    if (record)
        explain_refusal(sending, earlier, record->state);
}

static void conflict_was_read(struct async_work *async)
{
    conclude(CONTAINER_OF(async, struct sending, async));
}

static void written(struct store_write *write, enum write_result result)
{
    struct sending *sending = CONTAINER_OF(write, struct sending, write);
    if (result == WRITE_CONFLICT) {
        sending->async = (struct async_work){.work = read_conflict, .done = conflict_was_read};
        engine_async_work_start(&sending->async, QUEUE_QUICK);
        return;
    }
    if (result == WRITE_QUEUE_FULL)
        error_set(&sending->error, ERROR_UNAVAILABLE,
                  "a transaction that is still open has sent that signal; try again once it has ended");
    else if (result != WRITE_DONE)
        sending->error = write_error(result);
    else if (write->wakes)
        task_wake(sending->id);
    conclude(sending);
}

static void send_to_store(struct sending *sending)
{
    if (!engine_can_write(&sending->error)) {
        conclude(sending);
        return;
    }
    *write_add(&sending->write, CHANGE_SIGNAL) =
        (struct change){CHANGE_SIGNAL, .id = sending->id, .step = sending->signal};
    write_or_skip(&sending->write, written);
}

static void found(struct task_request *lookup, const struct task_reply *reply)
{
    struct sending *sending = CONTAINER_OF(lookup, struct sending, lookup);
    sending->error = reply->error ? g_error_copy(reply->error) : NULL;
    (sending->error ? conclude : send_to_store)(sending);
}

void tasks_signal(uint64_t id, const char *name, GBytes *value, struct task_request *request)
{
    struct sending *sending = g_new(struct sending, 1);
    *sending = (struct sending){{found, request->owner, .own_only = request->own_only},
                                request,
                                id,
                                .signal = step_copy(&(struct step){(char *)name, .value = value})};
    struct task *task = table_find(id);
    if (!step_check_name(name, &sending->error))
        conclude(sending);
    else if (!task || !task_request_may_see(request, task->class->owner))
        lookup(id, SUBJECT_TASK, &sending->lookup);
    else if (task->durable)
        send_to_store(sending);
    else
        send_in_memory(sending, task);
}
