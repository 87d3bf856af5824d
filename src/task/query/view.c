#include "task/query/lookup.h"

#include "task/attempt/run.h"
#include "task/core/dispatch.h"

static enum job_place place_in_pool(struct task *task)
{
    const struct pool *pool = task->stage == STAGE_POOL ? task_pool(task) : NULL;
    return pool ? executor_place(pool->executor, &task->job) : JOB_TAKEN;
}

static enum task_state state_at(struct task *task, enum job_place place)
{
    if (task->stage == STAGE_FINAL)
        return task->record->state;
    if (task_started_run(task))
        return STATE_RUNNING;
    if (task->stage == STAGE_POOL && place != JOB_DEFERRED)
        return STATE_QUEUED;
    return task->stage == STAGE_TIME ? STATE_SCHEDULED : STATE_WAITING;
}

enum task_state task_state(struct task *task)
{
    return state_at(task, place_in_pool(task));
}

static enum wait_cause cause_in_pool(const struct pool *pool, enum job_place place)
{
    if (place != JOB_QUEUED && place != JOB_DEFERRED)
        return WAIT_STARTING;
    if (pool->paused)
        return WAIT_PAUSED;
    if (pool_is_held(pool))
        return WAIT_UNWRITABLE;
    return place == JOB_QUEUED ? WAIT_THREAD : WAIT_ROOM;
}

static char *describe_wait(struct task *task, const struct record *record, enum job_place place)
{
    struct wait_reason reason = {WAIT_STORING, .at = record->due_at, .name = task->class->executor};
    if (task->stage == STAGE_POOL)
        reason.cause = cause_in_pool(task_pool(task), place);
    else if (task->stage == STAGE_SUSPENDED) /* the record may have been read just before the suspension */
        reason = record->suspended_in ? wait_reason_of_suspension(record) : reason;
    else if (task->stage >= STAGE_PARENTS && task->stage <= STAGE_PARKED)
        task_queue(task)->explain_gate(task, &reason);
    return wait_reason_text(&reason);
}

const struct record *task_view_record_of(struct task *task)
{
    const struct run *run = task_started_run(task);
    return task->record ?: run ? run->record : NULL;
}

static void show_run(struct task_view *view, struct run *run, enum record_parts parts)
{
    struct record *record = &view->record;
    /* Its outcome may be in the record already, but must not show before it is stored. */
    uint32_t count = 0;
    for (; count < record->attempt_count && record->attempts[count].number < run->call.attempt; count++)
        view->attempts[count] = record->attempts[count];
    if (count < record->attempt_count && record->attempts[count].log && run->task->stage == STAGE_STORING)
        view->live_log = g_bytes_ref(record->attempts[count].log);
    else if (parts & PART_LOGS)
        view->live_log = plugin_call_read_log(&run->call);
    view->attempts[count] = (struct attempt){
        .number = run->call.attempt,
        .outcome = OUTCOME_RUNNING,
        .started_at = run->started_at,
        .thread = run->thread,
        .plugin = run->call.plugin,
        .log = view->live_log,
    };
    if (count < record->attempt_count && record->attempts[count].number == run->call.attempt)
        view->attempts[count].started_at = record->attempts[count].started_at;
    record->attempts = view->attempts;
    record->attempt_count = count + 1;
    record->has_progress = plugin_call_progress(&run->call, &record->progress);
}

void task_view_open(struct task_view *view, struct task *task, const struct record *record,
                    enum record_parts parts)
{
    view->record = *record;
    view->record.reason = NULL;
    view->live_log = NULL;
    if (task->stage == STAGE_FINAL)
        return;
    enum job_place place = place_in_pool(task);
    view->record.state = state_at(task, place);
    view->record.executor = task->class->executor;
    view->record.cancelling = task->cancelled;
    view->record.finished_at = 0;
    view->record.result = NULL;
    view->record.error = NULL;
    if (view->record.state == STATE_RUNNING) {
        struct run *run = task_started_run(task);
        show_run(view, run, parts);
        view->record.reason = run_describe(run);
    } else {
        view->record.reason = describe_wait(task, record, place);
        if (task->stage == STAGE_SUSPENDED && record->suspended_kind == STEP_SIGNAL)
            view->record.awaits_signal = record->suspended_in;
    }
}

void task_view_close(struct task_view *view)
{
    g_free(view->record.reason);
    g_bytes_unref(view->live_log);
}
