#include "task/admission.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "task/gates.h"
#include "task/lookup.h"
#include "task/memory.h"

void admission_free(struct admission *admission)
{
    struct repeat_guard *guard = admission->guard;
    record_free(admission->record);
    record_free(admission->follow_up);
    g_bytes_unref(admission->body);
    if (admission->lines)
        g_array_unref(admission->lines);
    if (admission->stored_parents)
        g_array_unref(admission->stored_parents);
    if (admission->members)
        g_ptr_array_unref(admission->members);
    g_slice_free(struct admission, admission);
    if (guard)
        idempotency_release(guard);
}

void admission_undo(struct admission *admission)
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
    admission_undo(admission);
    admission_free(admission);
    inquiry_fail(inquiry, error);
}

static void written(struct store_write *write, enum write_result result)
{
    struct admission *admission = CONTAINER_OF(write, struct admission, write);
    struct pool *pool = write->judged ? pool_find(admission->record->executor) : NULL;
    if (pool && write->evicted)
        pool->rejected_by_store++;
    if (result == WRITE_DONE) {
        admission_accept(admission);
    } else if (result == WRITE_QUEUE_FULL && pool) {
        if (policy_meet_full_shared_queue(admission, pool))
            store_write(engine.store, write);
    } else if (result == WRITE_CONFLICT && write->needs) {
        admission_refuse(admission, g_error_new(TASKD_ERROR, ERROR_NOT_FOUND,
                                                "after: one of these has just been pruned or erased"));
    } else if (result == WRITE_CONFLICT && admission->guard) {
        admission_undo(admission);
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
    admission->write.needs = admission->stored_parents;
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
        if (judged && task_next_stage(admission->task) == STAGE_POOL && !policy_ask_executor(admission))
            return;
    }
    admission->write.done = written;
    if (admission->write.count)
        store_write(engine.store, &admission->write);
    else
        admission_accept(admission);
}
