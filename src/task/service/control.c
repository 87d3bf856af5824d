/* Cancel, retry and erase, for one task. Each reply's `count` is 1 if the task was changed. */
#include "base/error.h"
#include "base/id.h"
#include "task/attempt/run.h"
#include "task/core/dispatch.h"
#include "task/local/local.h"
#include "task/query/lookup.h"
#include "task/service/bulk.h"
#include "task/service/service.h"
#include "task/service/submit.h"

struct operation {
    struct task_request step;
    struct task_request *client;
    uint64_t id;
    bool changed;
    bool listed;           /* one of many, whose caller has just seen it and wants no record */
    struct record *record; /* to be retried, or to release its key */
    GError *error;         /* why there is none */
    struct task *stand_in; /* has its unique value meanwhile */
    bool claimed;          /* `write` begins with a change of the caller's */
    struct store_write write;
    struct message later;
};

/*
 * Retries in the order of their requests. Lookups end in any order, and a task retried out of turn would pass
 * another of its key, or be cancelled again by a parent that is still final.
 */
static GQueue retries;
static bool (*diverts)(const struct record *, struct task_request *);
static size_t reopening; /* writes under way */

static struct operation *operation_new(uint64_t id, struct task_request *client)
{
    struct operation *operation = g_new0(struct operation, 1);
    operation->step = (struct task_request){.owner = client->owner, .own_only = client->own_only};
    operation->client = client;
    operation->id = id;
    return operation;
}

static void conclude(struct task_request *step, const struct task_reply *reply)
{
    g_autofree struct operation *operation = CONTAINER_OF(step, struct operation, step);
    struct task_reply counted = *reply;
    counted.count = operation->changed;
    task_request_reply(operation->client, &counted);
    record_free(operation->record);
}

/* Takes over the error. */
static void fail(struct operation *operation, GError *error)
{
    conclude(&operation->step, &(struct task_reply){.error = error});
    g_error_free(error);
}

static void find_then(struct operation *operation, enum record_parts parts,
                      void (*found)(struct task_request *, const struct task_reply *))
{
    operation->step.replied = found;
    operation->step.parts = parts;
    lookup(operation->id, SUBJECT_TASK, &operation->step);
}

static void show(struct operation *operation, int64_t wait_ms)
{
    if (operation->listed && !wait_ms) {
        conclude(&operation->step, &(struct task_reply){0});
        return;
    }
    operation->step.wait_ms = wait_ms;
    find_then(operation, operation->client->parts, conclude);
}

static void cancelled_by_queue(bool changed, const GError *error, void *context)
{
    struct operation *operation = context;
    operation->changed = changed;
    if (error)
        fail(operation, g_error_copy(error));
    else
        show(operation, 0);
}

static void key_released(struct store_write *write, enum write_result result)
{
    struct operation *operation = CONTAINER_OF(write, struct operation, write);
    operation->changed = result == WRITE_DONE;
    if (result == WRITE_DONE) {
        keys_release(operation->record);
        operation->record->holds_key = false;
        /* Not looked up again, since retention may take it at once. */
        conclude(&operation->step, &(struct task_reply){.record = operation->record});
    } else if (result == WRITE_CONFLICT) {
        show(operation, 0);
    } else {
        fail(operation, write_error(result));
    }
}

static void release_key(struct operation *operation, const struct record *record)
{
    struct task *task = table_find(operation->id);
    GError *error = NULL;
    operation->record = record_copy(record);
    if (task && !task->durable)
        memory_release_key(task);
    else if (engine_can_write(&error))
        write_add(&operation->write, CHANGE_RELEASE_KEY)->id = operation->id;
    if (error)
        fail(operation, error);
    else
        write_or_skip(&operation->write, key_released);
}

static void cancel_found(struct task_request *step, const struct task_reply *reply)
{
    struct operation *operation = CONTAINER_OF(step, struct operation, step);
    const struct task *task = table_find(operation->id);
    if (!reply->error && reply->record->holds_key && state_is_final(reply->record->state))
        release_key(operation, reply->record);
    else if (!reply->error && queue_for(!task || task->durable)->cancel)
        engine.durable_queue->cancel(operation->id, cancelled_by_queue, operation);
    else
        conclude(step, reply);
}

void tasks_cancel(uint64_t id, struct task_request *request)
{
    struct operation *operation = operation_new(id, request);
    struct task *task = table_find(id);
    GError *error = NULL;
    if (!task || task_queue(task)->cancel || task->stage == STAGE_FINAL ||
        !task_request_may_see(request, task->class->owner)) {
        find_then(operation, request->parts, cancel_found);
    } else if (task->durable && !engine_can_write(&error)) {
        fail(operation, error);
    } else {
        operation->changed = !task->cancelled;
        show(operation, task_cancel(task) ? 0 : WAIT_FOREVER);
    }
}

void cancel_listed(uint64_t id, struct task_request *request)
{
    const struct task *task = table_find(id);
    if (!queue_for(!task || task->durable)->cancel) {
        tasks_cancel(id, request);
        return;
    }
    struct operation *operation = operation_new(id, request);
    operation->listed = true;
    engine.durable_queue->cancel(id, cancelled_by_queue, operation);
}

static void refresh(struct record *record)
{
    record->state = record->blocked ? STATE_WAITING : STATE_QUEUED;
    if (!record->holds_key)
        record->sequence = id_take(1);
    record->holds_key = false;
    record->due_at = record->finished_at = 0;
    record->attempts_used = record->interruptions = 0;
    record->retries++;
    record_clear_suspension(record);
    g_clear_pointer(&record->error, g_free);
}

static void retry_in_memory(struct task *task)
{
    memory_unretain(task);
    struct record *record = task_take_record(task);
    refresh(record);
    local_reopen(task, record);
}

static GError *twin_error(uint64_t twin)
{
    char id[ID_TEXT_SIZE];
    return g_error_new(TASKD_ERROR, ERROR_CONFLICT,
                       "task %s has the same unique value and is unfinished; cancel it, or wait for its end",
                       id_format(twin, id));
}

static void reopened(struct store_write *write, enum write_result result)
{
    struct operation *operation = CONTAINER_OF(write, struct operation, write);
    operation->changed = result == WRITE_DONE;
    reopening--;
    g_clear_pointer(&operation->stand_in, task_free);
    if (result == WRITE_DUPLICATE) {
        fail(operation, twin_error(write->twin));
    } else if (result == WRITE_CONFLICT) {
        fail(operation, g_error_new(TASKD_ERROR, ERROR_CONFLICT,
                                    "the task has just been retried or erased by someone else"));
    } else if (result != WRITE_DONE) {
        fail(operation, write_error(result));
    } else {
        struct task *task = table_find(operation->id);
        if (write->changes[write->count - 1].kind == CHANGE_REOPEN)
            QUEUE_CALL(engine.durable_queue, adopt, operation->record, true);
        else if (task && task->stage == STAGE_FINAL)
            retry_in_memory(task);
        show(operation, 0);
    }
}

bool retry_check_state(enum task_state state, GError **error)
{
    return (state_is_final(state) && state != STATE_SUCCEEDED) ||
           error_set(error, ERROR_CONFLICT,
                     "the task is %s; only one that has ended without success can be retried",
                     state_name(state));
}

static bool can_retry(const struct operation *operation, struct task *task, GError **error)
{
    struct task_request *client = operation->client;
    if (client->may_retry && !client->may_retry(client, operation->record, error))
        return false;
    if (!retry_check_state(task ? task_state(task) : operation->record->state, error))
        return false;
    const struct queue_operations *queue = queue_for(!task || task->durable);
    uint64_t twin =
        operation->record->unique && queue->find_twin ? queue->find_twin(operation->record, NULL) : 0;
    if (twin && twin != operation->id) {
        g_propagate_error(error, twin_error(twin));
        return false;
    }
    if (engine.stopping && task && !task->durable)
        return error_set(error, ERROR_UNAVAILABLE, TASKD_IS_STOPPING);
    return table_has_room(reopening + 1, error) && (task || engine_can_write(error));
}

static void retry(struct operation *operation)
{
    struct task *task = table_find_current(operation->id);
    if (operation->error || !can_retry(operation, task, &operation->error)) {
        fail(operation, operation->error);
    } else if (!operation->claimed && diverts(operation->record, operation->client)) {
        record_free(operation->record);
        g_free(operation);
    } else if (task && !operation->claimed) {
        retry_in_memory(task);
        operation->changed = true;
        show(operation, 0);
    } else {
        refresh(operation->record);
        operation->write.done = reopened;
        if (!task)
            write_add(&operation->write, CHANGE_REOPEN)->record = operation->record;
        if (!task && operation->record->unique && engine.durable_queue->reserve_unique)
            operation->stand_in = engine.durable_queue->reserve_unique(operation->record);
        reopening++;
        store_write(engine.store, &operation->write);
    }
}

static void retry_those_found(void)
{
    struct operation *operation;
    while ((operation = g_queue_peek_head(&retries)) && (operation->record || operation->error))
        retry(g_queue_pop_head(&retries));
}

static void retry_found(struct task_request *step, const struct task_reply *reply)
{
    struct operation *operation = CONTAINER_OF(step, struct operation, step);
    if (reply->error)
        operation->error = g_error_copy(reply->error);
    else
        operation->record = record_copy(reply->record);
    retry_those_found();
}

void retry_claimed(uint64_t id, const struct change *claim, struct task_request *request)
{
    struct operation *operation = operation_new(id, request);
    operation->claimed = claim;
    if (claim)
        *write_add(&operation->write, claim->kind) = *claim;
    g_queue_push_tail(&retries, operation);
    find_then(operation, 0, retry_found);
}

void tasks_retry(uint64_t id, struct task_request *request)
{
    retry_claimed(id, NULL, request);
}

void retry_listed(uint64_t id, struct record *record, struct task_request *request)
{
    struct operation *operation = operation_new(id, request);
    operation->listed = true;
    operation->record = record;
    g_queue_push_tail(&retries, operation);
    if (record)
        retry_those_found();
    else
        find_then(operation, 0, retry_found);
}

void retry_divert(bool (*takes_over)(const struct record *record, struct task_request *request))
{
    diverts = takes_over;
}

static void erased(struct store_write *write, enum write_result result)
{
    struct operation *operation = CONTAINER_OF(write, struct operation, write);
    if (result == WRITE_DONE && operation->record)
        keys_release(operation->record);
    if (result == WRITE_DONE)
        conclude(&operation->step, &(struct task_reply){0});
    else if (result == WRITE_CONFLICT)
        fail(operation, g_error_new(TASKD_ERROR, ERROR_CONFLICT,
                                    "another task still waits on this one; cancel that task first"));
    else
        fail(operation, write_error(result));
}

static void erase_in_memory(struct message *message)
{
    struct operation *operation = CONTAINER_OF(message, struct operation, later);
    struct task *task = table_find(operation->id);
    if (memory_is_pinned(operation->id)) {
        erased(&operation->write, WRITE_CONFLICT);
        return;
    }
    if (task && task->stage == STAGE_FINAL) {
        memory_unretain(task);
        task_free(task);
    }
    erased(&operation->write, WRITE_DONE);
}

static void erase_found(struct task_request *step, const struct task_reply *reply)
{
    struct operation *operation = CONTAINER_OF(step, struct operation, step);
    const struct task *task = table_find(operation->id);
    GError *error = NULL;
    if (reply->error) {
        conclude(step, reply);
    } else if (!state_is_final(reply->record->state)) {
        fail(operation, g_error_new(TASKD_ERROR, ERROR_CONFLICT,
                                    "the task is %s; cancel it or wait for its end before erasing it",
                                    state_name(reply->record->state)));
    } else if (task && !task->durable) {
        /* The reply still borrows its record. */
        operation->later.deliver = erase_in_memory;
        loop_later(&operation->later);
    } else if (!engine_can_write(&error)) {
        fail(operation, error);
    } else {
        operation->record = reply->record->holds_key ? record_copy(reply->record) : NULL;
        operation->write.done = erased;
        write_add(&operation->write, CHANGE_ERASE)->id = operation->id;
        store_write(engine.store, &operation->write);
    }
}

void tasks_erase(uint64_t id, struct task_request *request)
{
    find_then(operation_new(id, request), 0, erase_found);
}
