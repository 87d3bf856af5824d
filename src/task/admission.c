#include "task/admission.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "task/follow_up.h"
#include "task/gates.h"
#include "task/keys.h"
#include "task/limits.h"
#include "task/lookup.h"
#include "task/memory.h"
#include "task/outcome.h"
#include "task/parents.h"
#include "task/view.h"

#define DISCARDED_NEW "discarded, because its executor was full"
#define DISCARDED_OLDEST "discarded to make room for a newer task, because its executor was full"

void admission_free(struct admission *admission)
{
    struct repeat_guard *guard = admission->guard;
    record_free(admission->record);
    record_free(admission->follow_up);
    g_bytes_unref(admission->body);
    if (admission->lines)
        g_array_unref(admission->lines);
    if (admission->members)
        g_ptr_array_unref(admission->members);
    g_free(admission);
    if (guard)
        idempotency_release(guard);
}

/* Gives back all that judging took. */
static void undo(struct admission *admission)
{
    struct task *victim = g_steal_pointer(&admission->victim);
    if (admission->reserved)
        executor_release(admission->reserved->executor, &admission->task->job, victim ? &victim->job : NULL);
    if (victim) {
        task_set_stage(victim, STAGE_POOL);
        if (victim->cancelled && task_withdraw(victim))
            task_advance(victim);
    }
    if (admission->task)
        task_free(admission->task);
    for (unsigned i = 0; admission->members && i < admission->members->len; i++)
        task_free(admission->members->pdata[i]);
    admission->reserved = NULL;
    admission->task = NULL;
    g_clear_pointer(&admission->members, g_ptr_array_unref);
    g_clear_pointer(&admission->follow_up, record_free);
}

void admission_refuse(struct admission *admission, GError *error)
{
    struct inquiry *inquiry = admission->inquiry;
    undo(admission);
    admission_free(admission);
    inquiry_fail(inquiry, error);
}

static void enter(const struct admission *admission, struct task *task, struct record *record)
{
    task_enter(task);
    if (admission->delay_ms)
        task_set_delay(task, admission->delay_ms);
    parents_note(task, record);
}

static void start_batch(struct admission *admission)
{
    for (unsigned i = 0; i < admission->members->len; i++) {
        struct task *task = admission->members->pdata[i];
        const struct span *line = &g_array_index(admission->lines, struct span, i);
        enter(admission, task, admission->record);
        if (task_would_keep_record(task)) {
            struct record *record = record_copy(admission->record);
            record->id = record->sequence = task->id;
            record->payload = g_bytes_new(line->data, line->size);
            task_keep_record(task, record);
        }
        task_advance(task);
    }
}

static void answer_batch(const struct admission *admission)
{
    struct batch_record batch = {admission->record->batch, admission->record->owner,
                                 .total = admission->lines->len};
    batch.states[admission->record->state] = batch.total;
    if (admission->inquiry->wait_ms)
        lookup_accepted(NULL, &batch, admission->inquiry);
    else
        inquiry_answer(admission->inquiry, &(struct answer){.batch = &batch});
}

static void start_task(struct admission *admission)
{
    struct task *task = admission->task;
    struct pool *pool = admission->reserved;
    enter(admission, task, admission->record);
    if (pool) {
        task->due = DUE_NOW;
        task->time = clock_steady_us();
    }
    if (task_would_keep_record(task))
        task_keep_record(task, g_steal_pointer(&admission->record));
    /* During the flush its pool may have been retired, or taskd may have begun to stop. */
    if (pool && !pool->retired && !engine.stopping) {
        task_set_stage(task, STAGE_POOL);
        pool_notice_arrival(pool);
        executor_commit(pool->executor, &task->job);
        return;
    }
    if (pool)
        executor_release(pool->executor, &task->job, NULL);
    task_advance(task);
}

static void answer_task(const struct admission *admission)
{
    struct task *task = admission->task;
    const struct record *record = admission->record ?: task->record;
    struct inquiry *inquiry = admission->inquiry;
    if (admission->verdict == VERDICT_CALLER_RUNS) {
        lookup_after_attempt(record->id, inquiry);
    } else if (inquiry->wait_ms && !state_is_final(record->state)) {
        lookup_accepted(record, NULL, inquiry);
    } else if (task) {
        struct task_view view;
        task_view_open(&view, task, record, 0);
        inquiry_answer(inquiry, &(struct answer){.record = &view.record});
        task_view_close(&view);
    } else {
        inquiry_answer(inquiry, &(struct answer){.record = record});
    }
}

static void keep_discarded(struct admission *admission)
{
    kind_get(admission->record->type)->ended[STATE_DISCARDED]++;
    if (admission->durable)
        return;
    struct task *task = task_new(admission->record, false);
    task_enter(task);
    keys_leave(task);
    task_keep_record(task, record_copy(admission->record));
    task_set_stage(task, STAGE_FINAL);
    memory_retain(task);
}

static void accept(struct admission *admission)
{
    if (admission->guard)
        idempotency_accepted(admission);
    if (admission->victim_end)
        task_ended(admission->victim, admission->victim_end);
    else if (admission->victim)
        task_end(admission->victim, STATE_DISCARDED, DISCARDED_OLDEST);
    if (admission->follow_up)
        follow_up_start(g_steal_pointer(&admission->follow_up), admission->follow_up_durable);

    if (admission->members)
        start_batch(admission);
    else if (admission->task)
        start_task(admission);
    else if (admission->verdict == VERDICT_DISCARDED)
        keep_discarded(admission);
    (admission->lines ? answer_batch : answer_task)(admission);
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
        memory_make_room(record_weight(admission->record), NULL))
        follow_up_submit(follow_up_of_rejection(admission->record, pool->settings.on_rejected));
    admission_refuse(admission, error);
}

static void hand_to_on_rejected(struct admission *admission, const struct record *dropped,
                                const struct pool *pool)
{
    admission->follow_up = follow_up_of_rejection(dropped, pool->settings.on_rejected);
    admission->follow_up_durable = follow_up_join_write(admission->follow_up, &admission->write);
}

static void discard(struct admission *admission, const struct pool *pool)
{
    undo(admission);
    admission->record->state = STATE_DISCARDED;
    admission->record->finished_at = admission->record->submitted_at;
    admission->record->error = g_strdup(DISCARDED_NEW);
    if (pool->settings.on_rejected)
        hand_to_on_rejected(admission, admission->record, pool);
}

static void evict(struct admission *admission, const struct pool *pool)
{
    struct task *victim = admission->victim;
    task_set_stage(victim, STAGE_STORING);
    if (victim->durable) {
        task_add_end(victim, STATE_DISCARDED, DISCARDED_OLDEST, &admission->write);
        admission->victim_end = &admission->write.changes[admission->write.count - 1];
    }
    if (!pool->settings.on_rejected)
        return;
    /* The loop's one read of the store: the oldest queued task has nearly always kept its record. */
    struct record *stored = victim->record ? NULL : store_get(engine.store, victim->id, PART_PAYLOAD, NULL);
    if (victim->record || stored)
        hand_to_on_rejected(admission, victim->record ?: stored, pool);
    record_free(stored);
}

static void written(struct store_write *write, enum write_result result);

static void flush(struct admission *admission)
{
    admission->write.done = written;
    if (admission->write.count)
        store_write(engine.store, &admission->write);
    else
        accept(admission);
}

static void shared_queue_is_full(struct admission *admission, struct pool *pool)
{
    pool->rejected_by_store++;
    if (pool->settings.options.policy == POLICY_ABORT) {
        reject(admission, pool);
        return;
    }
    admission->verdict = VERDICT_DISCARDED;
    admission->write.judged = false;
    discard(admission, pool);
    flush(admission);
}

static void written(struct store_write *write, enum write_result result)
{
    struct admission *admission = CONTAINER_OF(write, struct admission, write);
    struct pool *pool = result == WRITE_FULL && write->judged ? pool_find(admission->record->executor) : NULL;
    if (write->evicted && pool_find(admission->record->executor))
        pool_find(admission->record->executor)->rejected_by_store++;
    if (result == WRITE_DONE) {
        accept(admission);
    } else if (pool && pool->settings.options.queue_capacity < INT32_MAX &&
               pool->settings.options.policy != POLICY_DEFER) {
        shared_queue_is_full(admission, pool);
    } else if (result == WRITE_CONFLICT && admission->guard) {
        undo(admission);
        idempotency_recheck(admission);
    } else if (result == WRITE_CONFLICT) {
        admission_refuse(admission, g_error_new(TASKD_ERROR, ERROR_CONFLICT, "another node was first"));
    } else {
        admission_refuse(admission, write_error(result));
    }
}

/* False if the admission has been refused. */
static bool ask_executor(struct admission *admission)
{
    struct task *task = admission->task;
    struct pool *pool = task_pool(task);
    struct job *victim = NULL;
    task->job.evictable = true;
    admission->verdict = executor_reserve(pool->executor, &task->job, &victim);
    if (admission->verdict >= VERDICT_DISCARDED) {
        pool_notice_arrival(pool);
        bool discarded = admission->verdict == VERDICT_DISCARDED;
        (discarded ? discard : reject)(admission, pool);
        return discarded;
    }
    admission->reserved = pool;
    limits_take(task);
    if (victim) {
        admission->victim = CONTAINER_OF(victim, struct task, job);
        evict(admission, pool);
    }
    return true;
}

static bool has_room(const struct admission *admission, size_t count, GError **error)
{
    const struct record *record = admission->record;
    if (engine.stopped || (engine.stopping && admission->from_outside))
        return error_set(error, ERROR_UNAVAILABLE, "taskd is stopping; try again once it is back");
    if (admission->durable && !engine_can_write(error))
        return false;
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
    struct record *record = admission->record;
    size_t count = admission->lines ? admission->lines->len : 1;
    GError *error = NULL;
    if (!has_room(admission, count, &error)) {
        admission_refuse(admission, error);
        return;
    }
    stamp(admission, count);
    bool judged = !admission->unjudged && record->state == STATE_QUEUED;

    if (admission->durable && engine.shared) {
        admission->write.judged = judged && !record->key;
    } else if (admission->lines) {
        admission->members = g_ptr_array_sized_new(count);
        struct record member = *record;
        for (size_t i = 0; i < count; i++) {
            member.id += ID_STEP;
            g_ptr_array_add(admission->members, task_new(&member, admission->durable));
        }
    } else {
        admission->task = task_new(record, admission->durable);
        if (judged && task_next_stage(admission->task) == STAGE_POOL && !ask_executor(admission))
            return;
    }
    flush(admission);
}
