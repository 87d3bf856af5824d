#include "task/attempt/run.h"
#include "task/core/group.h"
#include "task/local/internal.h"
#include "task/local/local.h"

static void forget_metadata(const char *name)
{
    metadata_write(name, NULL);
}

static void expedite(struct task *task)
{
    task->awaited = true;
    /* It cannot run before those ahead of it in its key have. */
    for (struct task *ahead; (ahead = keys_previous(task)) && !ahead->awaited; task = ahead)
        ahead->awaited = true;
    if (task->stage == STAGE_POOL && !atomic_load(&task->run))
        executor_expedite(task_pool(task)->executor, &task->job);
    else if ((task->stage == STAGE_LIMIT || task->stage == STAGE_PARKED) && task_withdraw(task))
        gates_advance(task);
}

static bool needs_start_marker(const struct run *run)
{
    return run->record && run->task->durable && run->call.type_settings->on_interrupt == INTERRUPT_FAIL;
}

static void before_run(struct run *run)
{
    if (needs_start_marker(run))
        start_marker_store(run->task->id, run->call.attempt);
}

static void add_to_outcome(struct run *run)
{
    if (!run->task->durable || !run->started)
        return;
    if (!run->task->resumes)
        run->metadata_texts[0] = limits_store_start(run->task, run->started_at, &run->write);
    if (needs_start_marker(run))
        write_add_metadata(&run->write, run->metadata_texts[1] = start_marker_name(run->task->id), NULL);
}

static void put_back(struct run *run)
{
    if (needs_start_marker(run))
        start_marker_remove(run->task->id);
    outcome_settle(run);
}

static void requeue(struct task *task, struct record *record, int64_t delay_ms)
{
    task_set_delay(task, delay_ms);
    if (record) {
        suspension_begin(task, record);
        task_keep_record(task, record);
    }
    gates_resume(task);
}

const struct queue_operations local_queue = {
    .stored_states = FINAL_STATES,
    .clock_slack_ms = 5000,
    .has_one_clock = true,
    .refresh_schedules = loop_later,
    .forget_metadata = forget_metadata,
    .find_twin = unique_find_twin,
    .reserve_unique = unique_reserve,
    .reserve = reservation_make,
    .show_unstored = reservation_show,
    .commit = reservation_commit,
    .release = reservation_release,
    .adopt = gates_adopt,
    .advance = gates_advance,
    .leave_gate = gates_leave,
    .explain_gate = gates_explain,
    .expedite = expedite,
    .before_run = before_run,
    .started = limits_started,
    .release_permit = limits_release,
    .regain_permit = limits_regain,
    .cancel_regain = limits_cancel_regain,
    .add_to_outcome = add_to_outcome,
    .put_back = put_back,
    .requeue = requeue,
};

static void follow_hold(const struct task *task)
{
    if (task->record && task->record->holds_key && task_is_current(task))
        (task->stage == STAGE_FINAL ? keys_hold : keys_release)(task->record);
}

void local_observe(struct task *task, enum stage from)
{
    if (from == STAGE_ADMITTING && task->parts & TASK_UNIQUE)
        unique_admission_ended();
    if (task->stage < STAGE_FINAL)
        return;
    if (task->parts) {
        follow_hold(task);
        keys_leave(task);
        unique_leave(task);
        expiry_forget(task);
    }
    limits_release(task);
    group_leave(task);
}

void local_reopen(struct task *task, struct record *record)
{
    task_transition(task, STAGE_MOVING);
    task->due = DUE_NOW;
    task->blocked = record->blocked;
    task->resumes = false;
    local_task_join(task, record);
    parents_register(task, record);
    unique_settle(task, record);
    task_keep_record(task, record);
    gates_advance(task);
}
