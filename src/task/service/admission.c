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
    batch_body_free(admission->batch);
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
    /* A repeat gets the first one's answer, even if a new task would be refused. */
    if (admission->guard && idempotency_is_unchecked(admission->guard) && error->code != ERROR_UNSETTLED) {
        g_error_free(error);
        idempotency_recheck(admission);
        return;
    }
    admission_free(admission);
    task_request_fail(request, error);
}

static void reply_with_batch(const struct admission *admission, const struct record *pattern)
{
    struct batch_record batch = {pattern->batch, pattern->owner, .total = admission->batch->payloads->len};
    bool may_have_twins = false;
    FOR_SLICES (slice, admission->batch->slices) {
        batch.states[slice->record.state] += slice->count;
        may_have_twins |= slice->record.unique != NULL;
    }
    if (admission->request->wait_ms || may_have_twins)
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

static void reply_after_twins(struct store_write *write, UNUSED enum write_result result)
{
    struct admission *admission = CONTAINER_OF(write, struct admission, write);
    engine.async_pending--;
    if (admission->batch)
        reply_with_batch(admission, admission->record);
    else
        lookup_accepted_task(admission->record, admission->verdict == VERDICT_CALLER_RUNS,
                             admission->request);
    admission_free(admission);
}

/* An empty write is done once all earlier ones are. */
static void await_twins(struct admission *admission, const struct record *record)
{
    admission->record = admission->record ?: record_copy(record);
    admission->write = (struct store_write){.done = reply_after_twins};
    engine.async_pending++;
    store_write(engine.store, &admission->write);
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
    /* Its end is stored after it, as that of a twin is, and the reply shows that end. */
    bool expired = admission->durable && !admission->batch && record_is_expired(record, record->submitted_at);
    QUEUE_CALL(queue_for(admission->durable), commit, admission);
    if (admission->ends_twins || expired) {
        await_twins(admission, record);
        return;
    }
    (admission->batch ? reply_with_batch : reply_with_task)(admission, record);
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
        struct record *follow_up = follow_up_of_rejection(admission->record, pool->settings.on_rejected);
        follow_up->parent = 0; /* a refused task has no record */
        follow_up_submit(follow_up);
        error->code = ERROR_DIVERTED;
        g_prefix_error(&error, "the payload went to %s, since ", pool->settings.on_rejected);
    }
    admission_refuse(admission, error);
}

static void written(struct store_write *write, enum write_result result);

static void reply_with_twin(struct store_write *write, enum write_result result)
{
    struct admission *admission = CONTAINER_OF(write, struct admission, write);
    struct task_request *request = admission->request;
    uint64_t twin = admission->twin;
    if (result != WRITE_DONE) {
        written(write, result);
        return;
    }
    if (admission->guard)
        idempotency_accepted(admission);
    admission_free(admission);
    request->duplicate = true;
    lookup_repeated(twin, SUBJECT_TASK, request);
}

/* Only its idempotency key is stored, so that a repeat gets the same task even after that has ended. */
static void yield_to_twin(struct admission *admission, uint64_t twin)
{
    admission->twin = twin;
    admission->write = (struct store_write){0};
    if (admission->guard)
        idempotency_prepare(admission, twin);
    write_or_skip(&admission->write, reply_with_twin);
}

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
        admission->write.check_capacity = false;
        admission->follow_up =
            follow_up_prepare(follow_up_of_rejection(record, pool->settings.on_rejected), &admission->write);
    }
    write_or_skip(&admission->write, written);
}

static void written(struct store_write *write, enum write_result result)
{
    struct admission *admission = CONTAINER_OF(write, struct admission, write);
    struct pool *pool = write->check_capacity ? pool_find(admission->record->executor) : NULL;
    if (pool && (write->evicted || result == WRITE_QUEUE_FULL))
        pool->rejected_by_store++;
    if (result == WRITE_DONE) {
        admit(admission);
    } else if (result == WRITE_DUPLICATE) {
        undo(admission);
        yield_to_twin(admission, write->twin);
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

static size_t weigh(const struct admission *admission)
{
    if (!admission->batch)
        return record_weight(admission->record);
    size_t weight = g_bytes_get_size(admission->record->payload);
    FOR_SLICES (slice, admission->batch->slices)
        weight += slice->count * record_weight(&slice->record);
    return weight;
}

/* No policy judges such a task, since the queue that it would be judged by is standing still. */
static bool must_await_restart(const struct admission *admission)
{
    if (!engine.winding_down || !admission->from_outside)
        return false;
    if (!admission->batch)
        return engine.stopping || task_type_get(admission->record->type)->settings->has_own_period;
    FOR_SLICES (slice, admission->batch->slices)
        if (task_type_get(slice->record.type)->settings->has_own_period)
            return true;
    return engine.stopping;
}

static bool yields_to_twins(const struct admission *admission)
{
    return admission->record->unique && !admission->batch && admission->record->on_conflict == CONFLICT_KEEP;
}

static bool has_room(const struct admission *admission, size_t count, GError **error)
{
    if (engine.stopped || (!admission->durable && must_await_restart(admission)))
        return error_set(error, ERROR_UNAVAILABLE, TASKD_IS_STOPPING);
    if (admission->durable && !engine_can_write(error))
        return false;
    if (count > (size_t)engine.settings->limits.pending)
        return error_set(
            error, ERROR_FULL,
            "the batch has more lines than the %d task%s that may be unfinished; split it, or raise "
            "taskd.limits.pending",
            engine.settings->limits.pending, PLURAL(engine.settings->limits.pending));
    /* A queue that finds twins only as it writes also counts its tasks there, and a twin needs no room. */
    bool is_counted_later = yields_to_twins(admission) && !queue_for(admission->durable)->find_twin;
    if (!is_counted_later && !table_has_room(count, error))
        return false;
    if (admission->durable)
        return true;
    return memory_make_room(count * sizeof(struct task) + weigh(admission), error);
}

static void stamp_record(struct record *record, uint64_t id, uint64_t batch, int64_t now)
{
    record->id = record->sequence = id;
    record->batch = batch;
    record->submitted_at = now;
    if (record->delay_ms)
        record->due_at = now + record->delay_ms;
    if (record->expires_at < 0)
        record->expires_at = now - record->expires_at;
    record->state = record->blocked ? STATE_WAITING : record->due_at > now ? STATE_SCHEDULED : STATE_QUEUED;
}

static void stamp(struct admission *admission, size_t count)
{
    const struct batch_body *batch = admission->batch;
    uint64_t id = admission->record->id ?: id_take(batch ? count + 1 : 1);
    int64_t now = clock_wall_ms();
    stamp_record(admission->record, id, batch ? id : 0, now);
    if (batch)
        FOR_SLICES (slice, batch->slices)
            stamp_record(&slice->record, id, id, now);
    if (admission->guard)
        idempotency_prepare(admission, id);
    if (admission->durable && batch)
        *write_add(&admission->write, CHANGE_INSERT_BATCH) = (struct change){
            CHANGE_INSERT_BATCH, .record = &g_array_index(batch->slices, struct batch_slice, 0).record,
            .lines = &g_array_index(batch->payloads, struct span, 0), .count = count,
            .slices = batch->slices};
    else if (admission->durable)
        write_add(&admission->write, CHANGE_INSERT)->record = admission->record;
}

static void judge_again(struct message *message)
{
    admission_judge(CONTAINER_OF(message, struct admission, again));
}

/* True if it has been answered with its twin, or will be judged again. */
static bool meets_twin(struct admission *admission)
{
    const struct queue_operations *queue = queue_for(admission->durable);
    const struct record *record = admission->record;
    if (!yields_to_twins(admission) || !queue->find_twin || engine.stopped)
        return false;
    admission->again.deliver = judge_again;
    uint64_t twin = queue->find_twin(record, &admission->again);
    if (twin && twin != TWIN_UNSETTLED)
        yield_to_twin(admission, twin);
    return twin;
}

void admission_judge(struct admission *admission)
{
    if (meets_twin(admission))
        return;
    size_t count = admission->batch ? admission->batch->payloads->len : 1;
    GError *error = NULL;
    if (has_room(admission, count, &error)) {
        stamp(admission, count);
        bool early = early_answer_is_safe(admission);
        admission->judged &= !early && admission->record->state == STATE_QUEUED &&
                             !must_await_restart(admission) &&
                             !record_is_expired(admission->record, admission->record->submitted_at);
        if (queue_for(admission->durable)->reserve(admission, &error)) {
            (early ? early_answer_give : follow_verdict)(admission);
            return;
        }
    }
    admission_refuse(admission, error);
}
