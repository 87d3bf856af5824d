/* The local queue's part in an admission: tasks, room in a pool and evictions, before and after the flush. */
#include "base/clock.h"
#include "base/id.h"
#include "model/follow_up.h"
#include "task/local/internal.h"

/* Its end goes with the admission's write, unless its follow-up needs a payload that only the store has. */
static void evict(struct admission *admission, struct task *victim)
{
    const char *on_rejected = admission->reserved->settings.on_rejected;
    admission->victim = victim;
    task_transition(victim, STAGE_STORING);
    if (on_rejected && !victim->record)
        return;
    if (victim->durable) {
        admission->victim_end = write_add(&admission->write, CHANGE_END);
        *admission->victim_end = (struct change){CHANGE_END, STATE_DISCARDED, victim->id,
                                                 .text = DISCARDED_OLDEST, .at = clock_wall_ms()};
    }
    if (on_rejected)
        admission->follow_up =
            follow_up_prepare(follow_up_of_rejection(victim->record, on_rejected), &admission->write);
}

struct late_eviction {
    struct async_work async;
    struct task *victim;
    const char *on_rejected;
    struct record *record;
};

static void read_victim(struct async_work *async)
{
    struct late_eviction *eviction = CONTAINER_OF(async, struct late_eviction, async);
    eviction->record = store_get(engine.store, eviction->victim->id, PART_PAYLOAD, NULL);
}

/* A victim that cannot be read is spared, since its payload would be lost. */
static void victim_was_read(struct async_work *async)
{
    g_autofree struct late_eviction *eviction = CONTAINER_OF(async, struct late_eviction, async);
    if (eviction->record)
        local_end(eviction->victim, STATE_DISCARDED, DISCARDED_OLDEST,
                  follow_up_of_rejection(eviction->record, eviction->on_rejected));
    else
        gates_resume(eviction->victim);
    record_free(eviction->record);
}

static void finish_eviction(const struct admission *admission)
{
    struct task *victim = admission->victim;
    if (admission->victim_end) {
        local_ended(victim, admission->victim_end);
    } else if (victim->record) {
        local_end(victim, STATE_DISCARDED, DISCARDED_OLDEST, NULL);
    } else {
        struct late_eviction *eviction = g_new(struct late_eviction, 1);
        *eviction = (struct late_eviction){{.work = read_victim, .done = victim_was_read},
                                           victim,
                                           .on_rejected = admission->reserved->settings.on_rejected};
        engine_async_work_start(&eviction->async, QUEUE_QUICK);
    }
}

static void ask_executor(struct admission *admission)
{
    struct task *task = admission->task;
    struct pool *pool = task_pool(task);
    struct job *victim = NULL;
    task->job.evictable = true;
    admission->verdict = executor_reserve(pool->executor, &task->job, &victim);
    if (admission->verdict >= VERDICT_DISCARDED) {
        admission->record->executor = pool->name;
        pool_notice_arrival(pool);
        return;
    }
    admission->reserved = pool;
    limits_take(task);
    if (victim)
        evict(admission, job_task(victim));
}

bool reservation_make(struct admission *admission, UNUSED GError **error)
{
    admission->write.needs = admission->durable ? admission->stored_parents : NULL;
    if (admission->batch) {
        admission->members = g_ptr_array_sized_new(admission->batch->payloads->len);
        FOR_SLICES (slice, admission->batch->slices) {
            struct record member = slice->record;
            for (size_t i = 1; i <= slice->count; i++) {
                member.id = member.batch + (slice->first + i) * ID_STEP;
                g_ptr_array_add(admission->members, local_task_new(&member, admission->durable));
            }
        }
    } else {
        admission->task = local_task_new(admission->record, admission->durable);
        if (admission->judged && gates_next_stage(admission->task) == STAGE_POOL)
            ask_executor(admission);
        /* Its client awaits its end, and it cannot start before the outcome of another is flushed. */
        admission->write.unhurried = admission->request->wait_ms && !keys_admit(admission->task);
    }
    return true;
}

void reservation_release(struct admission *admission)
{
    struct task *victim = g_steal_pointer(&admission->victim), *task = g_steal_pointer(&admission->task);
    struct pool *pool = g_steal_pointer(&admission->reserved);
    /* Meanwhile the victim may have been cancelled, or its pool replaced by another of the same name. */
    bool returns = victim && !victim->cancelled && !pool->retired && !task_is_shut_out(victim, pool);
    if (returns)
        task_transition(victim, STAGE_POOL);
    if (pool)
        executor_release(pool->executor, &task->job, returns ? &victim->job : NULL);
    if (victim && !returns)
        gates_resume(victim);
    if (task)
        task_free(task);
    for (unsigned i = 0; admission->members && i < admission->members->len; i++)
        task_free(admission->members->pdata[i]);
    g_clear_pointer(&admission->members, g_ptr_array_unref);
}

void reservation_show(struct admission *admission)
{
    admission->task->record = admission->record; /* borrowed until start_task */
    task_transition(admission->task, STAGE_STORING);
}

static void enter(struct task *task, const struct record *record)
{
    task_transition(task, STAGE_MOVING);
    task->came_late = engine.stopping && !record->depth;
    if (record->delay_ms)
        task_set_delay(task, record->delay_ms);
    parents_register(task, record);
}

static void start_member(struct task *task, const struct record *pattern, struct span payload)
{
    enter(task, pattern);
    if (task_would_keep_record(task)) {
        struct record *record = record_copy(pattern);
        record->id = record->sequence = task->id;
        record->payload = g_bytes_new(payload.data, payload.size);
        task_keep_record(task, record);
    }
    gates_advance(task);
}

static void start_batch(struct admission *admission)
{
    g_autoptr(GPtrArray) members = g_steal_pointer(&admission->members);
    /* All first, lest a member start that a later line replaces. */
    FOR_SLICES (slice, admission->batch->slices)
        for (size_t i = slice->first; slice->record.unique && i < slice->first + slice->count; i++)
            admission->ends_twins |= unique_settle(members->pdata[i], &slice->record);
    FOR_SLICES (slice, admission->batch->slices)
        for (size_t i = slice->first; i < slice->first + slice->count; i++)
            start_member(members->pdata[i], &slice->record,
                         g_array_index(admission->batch->payloads, struct span, i));
}

/* During the flush its pool may have been retired, taskd may have begun to stop, or its twin may have
 * started. */
static bool may_use_reservation(const struct task *task, const struct pool *pool)
{
    return !pool->retired && !task_is_shut_out(task, pool) &&
           !(task->parts && (task->superseded || unique_ahead_of(task) || expiry_has_passed(task)));
}

static void start_task(struct admission *admission)
{
    struct task *task = admission->task;
    struct pool *pool = admission->reserved;
    task->record = NULL;
    enter(task, admission->record);
    admission->ends_twins = task->parts && unique_settle(task, admission->record);
    if (pool) {
        task->due = DUE_NOW;
        task->time = clock_steady_us();
    }
    if (task_would_keep_record(task))
        task_keep_record(task, g_steal_pointer(&admission->record));
    if (pool && may_use_reservation(task, pool)) {
        task_transition(task, STAGE_POOL);
        pool_notice_arrival(pool);
        executor_commit(pool->executor, &task->job);
        return;
    }
    if (pool)
        executor_release(pool->executor, &task->job, NULL);
    gates_advance(task);
}

static void keep_discarded(const struct record *record)
{
    struct task *task = task_new(record, false);
    task_transition(task, STAGE_MOVING);
    task_finish(task, STATE_DISCARDED, record_copy(record));
}

void reservation_commit(struct admission *admission)
{
    if (admission->victim)
        finish_eviction(admission);
    if (admission->members)
        start_batch(admission);
    else if (admission->task)
        start_task(admission);
    else if (!admission->durable)
        keep_discarded(admission->record);
}
