/* An admission after its flush: its tasks enter the table and start, and the client is answered. */
#include "base/clock.h"
#include "task/admission.h"
#include "task/follow_up.h"
#include "task/gates.h"
#include "task/keys.h"
#include "task/kind.h"
#include "task/lookup.h"
#include "task/memory.h"
#include "task/outcome.h"
#include "task/parents.h"
#include "task/view.h"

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

static void answer_batch(const struct admission *admission, const struct record *pattern)
{
    struct batch_record batch = {pattern->batch, pattern->owner, .total = admission->lines->len};
    batch.states[pattern->state] = batch.total;
    if (admission->inquiry->wait_ms)
        lookup_accepted_batch(&batch, admission->inquiry);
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

static void answer_task(const struct admission *admission, const struct record *record)
{
    struct task *task = admission->task;
    struct inquiry *inquiry = admission->inquiry;
    bool caller_runs = admission->verdict == VERDICT_CALLER_RUNS;
    if (caller_runs || (inquiry->wait_ms && !state_is_final(record->state))) {
        lookup_accepted_task(record, caller_runs, inquiry);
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

void admission_accept(struct admission *admission)
{
    if (admission->guard)
        idempotency_accepted(admission);
    if (admission->victim_end)
        task_ended(admission->victim, admission->victim_end);
    else if (admission->victim)
        task_end(admission->victim, STATE_DISCARDED, DISCARDED_OLDEST);
    if (admission->follow_up)
        follow_up_start(g_steal_pointer(&admission->follow_up), admission->follow_up_durable);

    /* Its task may take it over. */
    const struct record *record = admission->record;
    if (admission->members)
        start_batch(admission);
    else if (admission->task)
        start_task(admission);
    else if (admission->verdict == VERDICT_DISCARDED)
        keep_discarded(admission);
    (admission->lines ? answer_batch : answer_task)(admission, record);
    admission_free(admission);
}
