/* What an executor's verdict does to an admission: a place, an eviction, a discard or a refusal. */
#include "base/error.h"
#include "task/admission.h"
#include "task/follow_up.h"
#include "task/limits.h"
#include "task/memory.h"
#include "task/outcome.h"

#define DISCARDED_NEW "discarded, because its executor was full"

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

static void hand_to_on_rejected(struct admission *admission, const struct record *dropped,
                                const struct pool *pool)
{
    admission->follow_up = follow_up_of_rejection(dropped, pool->settings.on_rejected);
    admission->follow_up_durable = follow_up_join_write(admission->follow_up, &admission->write);
}

static void discard(struct admission *admission, const struct pool *pool)
{
    admission_undo(admission);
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

bool policy_ask_executor(struct admission *admission)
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

bool policy_bounds_shared_queue(const struct pool *pool)
{
    return pool->settings.options.queue_capacity < INT32_MAX && pool->settings.options.policy != POLICY_DEFER;
}

bool policy_meet_full_shared_queue(struct admission *admission, struct pool *pool)
{
    pool->rejected_by_store++;
    if (pool->settings.options.policy == POLICY_ABORT) {
        reject(admission, pool);
        return false;
    }
    admission->verdict = VERDICT_DISCARDED;
    admission->write.judged = false;
    discard(admission, pool);
    return true;
}
