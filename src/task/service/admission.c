#include "task/service/admission.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "model/follow_up.h"
#include "task/core/dispatch.h"
#include "task/core/memory.h"
#include "task/query/lookup.h"

void admission_free(struct admission *admission)
{
    struct idempotency_guard *guard = admission->guard;
    record_free(admission->record);
    follow_up_drop(&admission->follow_up);
    g_bytes_unref(admission->body);
    if (admission->lines)
        g_array_unref(admission->lines);
    if (admission->stored_parents)
        g_array_unref(admission->stored_parents);
    g_slice_free(struct admission, admission);
    if (guard)
        idempotency_release(guard);
}

static void undo(struct admission *admission)
{
    QUEUE_CALL(queue_for(admission->durable), release, admission);
    follow_up_drop(&admission->follow_up);
}

void admission_refuse(struct admission *admission, GError *error)
{
    struct task_request *request = admission->request;
    undo(admission);
    admission_free(admission);
    task_request_fail(request, error);
}

static void reply_with_batch(const struct admission *admission, const struct record *pattern)
{
    struct batch_record batch = {pattern->batch, pattern->owner, .total = admission->lines->len};
    batch.states[pattern->state] = batch.total;
    if (admission->request->wait_ms)
        lookup_accepted_batch(&batch, admission->request);
    else
        task_request_reply(admission->request, &(struct task_reply){.batch = &batch});
}

static void reply_with_task(const struct admission *admission, const struct record *record)
{
    struct task_request *request = admission->request;
    bool caller_runs = admission->verdict == VERDICT_CALLER_RUNS;
    if (caller_runs || (request->wait_ms && !state_is_final(record->state))) {
        lookup_accepted_task(record, caller_runs, request);
    } else if (admission->task) {
        struct task_view view;
        task_view_open(&view, admission->task, record, 0);
        task_request_reply(request, &(struct task_reply){.record = &view.record});
        task_view_close(&view);
    } else {
        task_request_reply(request, &(struct task_reply){.record = record});
    }
}

static void admit(struct admission *admission)
{
    /* Its task may take it over. */
    const struct record *record = admission->record;
    if (admission->guard)
        idempotency_accepted(admission);
    if (admission->durable && admission->verdict == VERDICT_DISCARDED)
        task_type_get(record->type)->ended[STATE_DISCARDED]++;
    follow_up_start(&admission->follow_up);
    QUEUE_CALL(queue_for(admission->durable), commit, admission);
    (admission->lines ? reply_with_batch : reply_with_task)(admission, record);
    admission_free(admission);
}

static void reject(struct admission *admission, const struct pool *pool)
{
    const struct executor_options *options = &pool->settings.options;
    GError *error = NULL;
    if (admission->verdict == VERDICT_NO_THREAD)
        error_set(&error, ERROR_FULL,
                  "executor %s has no thread and the system gives none; try again later, or raise its task "
                  "limit (TasksMax)",
                  pool->name);
    else
        error_set(&error, ERROR_FULL,
                  "executor %s is %s (max-size %d, queue-capacity %d); try again later, or raise one of them",
                  pool->name, pool->paused ? "paused and its queue is full" : "full", options->max_size,
                  options->queue_capacity);
    if (pool->settings.on_rejected && table_has_room(1, NULL) &&
        memory_make_room(record_weight(admission->record), NULL)) {
        follow_up_submit(follow_up_of_rejection(admission->record, pool->settings.on_rejected));
        error->code = ERROR_DIVERTED;
        g_prefix_error(&error, "the payload went to %s, since ", pool->settings.on_rejected);
    }
    admission_refuse(admission, error);
}

static void written(struct store_write *write, enum write_result result);

/* Refuses the admission, or flushes it, discarded if need be. */
static void follow_verdict(struct admission *admission)
{
    struct record *record = admission->record;
    const struct pool *pool = admission->verdict >= VERDICT_DISCARDED ? pool_find(record->executor) : NULL;
    if (admission->verdict > VERDICT_DISCARDED) {
        reject(admission, pool);
        return;
    }
    if (admission->verdict == VERDICT_DISCARDED) {
        undo(admission);
        record_end(record, STATE_DISCARDED, DISCARDED_NEW, record->submitted_at);
        admission->write.judged = false;
        admission->follow_up =
            follow_up_prepare(follow_up_of_rejection(record, pool->settings.on_rejected), &admission->write);
    }
    write_or_skip(&admission->write, written);
}

static void written(struct store_write *write, enum write_result result)
{
    struct admission *admission = CONTAINER_OF(write, struct admission, write);
    struct pool *pool = write->judged ? pool_find(admission->record->executor) : NULL;
    if (pool && (write->evicted || result == WRITE_QUEUE_FULL))
        pool->rejected_by_store++;
    if (result == WRITE_DONE) {
        admit(admission);
    } else if (result == WRITE_QUEUE_FULL && pool) {
        admission->verdict =
            pool->settings.options.policy == POLICY_ABORT ? VERDICT_REJECTED : VERDICT_DISCARDED;
        follow_verdict(admission);
    } else if (result == WRITE_CONFLICT && write->needs) {
        admission_refuse(admission, g_error_new(TASKD_ERROR, ERROR_NOT_FOUND,
                                                "after: one of these has just been pruned or erased"));
    } else if (result == WRITE_CONFLICT && admission->guard) {
        undo(admission);
        idempotency_recheck(admission);
    } else if (result == WRITE_CONFLICT) {
        admission_refuse(admission, g_error_new(TASKD_ERROR, ERROR_CONFLICT, "another node was first"));
    } else {
        admission_refuse(admission, write_error(result));
    }
}

static bool has_room(const struct admission *admission, size_t count, GError **error)
{
    const struct record *record = admission->record;
    if (engine.stopped || (engine.stopping && admission->from_outside))
        return error_set(error, ERROR_UNAVAILABLE, "taskd is stopping; try again once it is back");
    if (admission->durable && !engine_can_write(error))
        return false;
    if (count > (size_t)engine.settings->limits.pending)
        return error_set(
            error, ERROR_FULL,
            "the batch has more lines than the %d tasks that may be unfinished; split it, or raise "
            "taskd.limits.pending",
            engine.settings->limits.pending);
    if (!table_has_room(count, error))
        return false;
    if (admission->durable)
        return true;
    size_t body = admission->body ? g_bytes_get_size(admission->body) : 0;
    return memory_make_room(body + count * (sizeof(struct task) + record_weight(record)), error);
}

static void stamp(struct admission *admission, size_t count)
{
    struct record *record = admission->record;
    record->id = record->sequence = record->id ?: id_take(admission->lines ? count + 1 : 1);
    record->batch = admission->lines ? record->id : 0;
    record->submitted_at = clock_wall_ms();
    if (admission->delay_ms)
        record->due_at = record->submitted_at + admission->delay_ms;
    record->state = record->blocked                         ? STATE_WAITING
                    : record->due_at > record->submitted_at ? STATE_SCHEDULED
                                                            : STATE_QUEUED;
    if (admission->guard)
        idempotency_prepare(admission, record->id);
    if (!admission->durable)
        return;
    struct change *change =
        write_add(&admission->write, admission->lines ? CHANGE_INSERT_BATCH : CHANGE_INSERT);
    change->record = record;
    change->lines = admission->lines ? (const struct span *)(void *)admission->lines->data : NULL;
    change->count = count;
}

void admission_judge(struct admission *admission)
{
    size_t count = admission->lines ? admission->lines->len : 1;
    GError *error = NULL;
    if (has_room(admission, count, &error)) {
        stamp(admission, count);
        admission->judged &= admission->record->state == STATE_QUEUED;
        if (queue_for(admission->durable)->reserve(admission, &error)) {
            follow_verdict(admission);
            return;
        }
    }
    admission_refuse(admission, error);
}
