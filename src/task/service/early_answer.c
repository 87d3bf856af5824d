/*
 * A handler's child is answered before its flush, so that many share one. It starts only after that flush,
 * and its write is repeated until it is stored, ahead of its parent's next step and outcome. So a crash can
 * lose only a child that has not run, of a run that was cut short, which the next start would have cancelled.
 *
 * That holds only where the flush can refuse nothing. Every other child waits for its answer.
 */
#include "task/core/dispatch.h"
#include "task/service/admission.h"

/* The store lets no later write overtake one this small. */
#define CHILD_BYTES_MAX (64 << 10)
#define UNSTORED_BYTES_MAX (1 << 20)

static size_t unstored_bytes;

static bool store_has_ample_room(void)
{
    struct store_status status;
    store_read_status(engine.store, &status);
    return status.size_bytes + (int64_t)unstored_bytes + CHILD_BYTES_MAX <
           engine.settings->store.max_size_bytes / 2;
}

bool early_answer_is_safe(const struct admission *admission)
{
    const struct record *record = admission->record;
    if (!admission->has_durable_parent || !admission->durable || !engine.durable_queue->show_unstored ||
        record->unique || record->after || record->expires_at)
        return false;
    /* A bounded queue would fill, since the flushes would no longer set the handler's pace. */
    const struct pool *pool = pool_find(record->executor);
    return pool && !pool_can_reject(pool) && record_weight(record) <= CHILD_BYTES_MAX &&
           unstored_bytes < UNSTORED_BYTES_MAX && store_has_ample_room();
}

static void stored(struct store_write *write, enum write_result result)
{
    struct admission *admission = CONTAINER_OF(write, struct admission, write);
    INVARIANT(result == WRITE_DONE);
    unstored_bytes -= record_weight(admission->record);
    engine.durable_queue->commit(admission);
    admission_free(admission);
}

static void hurried(struct store_write *write, UNUSED enum write_result result)
{
    g_free(write);
}

void early_answers_hurry(void)
{
    if (unstored_bytes)
        store_write(engine.store,
                    g_memdup2(&(struct store_write){.done = hurried}, sizeof(struct store_write)));
}

void early_answer_give(struct admission *admission)
{
    engine.durable_queue->show_unstored(admission);
    unstored_bytes += record_weight(admission->record);
    admission->write.must_persist = admission->write.unhurried = true;
    write_or_skip(&admission->write, stored);
    task_request_reply(g_steal_pointer(&admission->request),
                       &(struct task_reply){.record = admission->record});
}
