#include "task/attempt/run.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/log.h"
#include "base/units.h"
#include "model/follow_up.h"
#include "task/core/dispatch.h"

#define LOGGER "taskd.task"
#define STALL_MS 1000
#define STALL_WARNING_EVERY_US 10000000

void outcome_settle(struct run *run)
{
    struct task *task = run->task;
    struct record *record = g_steal_pointer(&run->record);
    int64_t delay_ms = run->delay_ms;
    task->caller_waits = run->outside;
    atomic_store(&task->run, NULL);
    follow_up_start(&run->follow_up);
    run_free(run);
    if (record && state_is_final(record->state))
        task_finish(task, record->state, record);
    else
        task_queue(task)->requeue(task, record, delay_ms);
}

static void run_stored(struct store_write *write, enum write_result result)
{
    struct run *run = CONTAINER_OF(write, struct run, write);
    if (result != WRITE_DONE) {
        char id[ID_TEXT_SIZE];
        log_warn("the late result of task %s was refused: another node has claimed it",
                 id_format(run->task->id, id));
        g_clear_pointer(&run->record, record_free);
        follow_up_drop(&run->follow_up);
    } else if (write->wakes) {
        run->record->state = STATE_QUEUED;
    }
    outcome_settle(run);
}

static void settle_unstored(struct message *message)
{
    outcome_settle(CONTAINER_OF(message, struct run, ended));
}

void outcome_write(struct run *run)
{
    struct task *task = run->task;
    task_transition(task, STAGE_STORING);
    run->write = (struct store_write){.done = run_stored,
                                      .must_persist = true,
                                      .awaited = task->keyed || task->awaited || task->has_waiters};
    run->record->executor = task->class->executor;
    if (task->durable)
        write_add(&run->write, CHANGE_UPDATE)->record = run->record;
    task_queue(task)->add_to_outcome(run);
    run->follow_up =
        follow_up_prepare(follow_up_of_outcome(run->record, run->call.type_settings), &run->write);
    if (run->write.count) {
        store_write(engine.store, &run->write);
        return;
    }
    /* Not at once: as with a stored outcome, the permit that it gave up goes to the next task first. */
    run->ended.deliver = settle_unstored;
    loop_later(&run->ended);
}

void outcome_store(struct task *task, struct record *record, struct run_slot *slot)
{
    struct run *run = run_allocate();
    *run = (struct run){
        .call.type_settings = task->class->type->settings, .task = task, .record = record, .slot = slot};
    run->delay_ms = record->due_at ? MAX(record->due_at - clock_wall_ms(), 0) : 0;
    outcome_write(run);
}

static void read_attempt(struct run *run, struct attempt *attempt, enum attempt_cost *cost)
{
    struct plugin_call *call = &run->call;
    bool succeeded = run->result == CALL_SUCCEEDED;
    if (run->cause == STOP_CANCEL) {
        attempt->outcome = OUTCOME_CANCELLED;
        attempt->error = g_strdup(CANCELLED_BY_REQUEST);
    } else if (run->cause == STOP_TIMEOUT) {
        g_autofree char *limit = duration_format(call->timeout_ms);
        attempt->outcome = OUTCOME_TIMED_OUT;
        attempt->error = g_strconcat("timed out after ", limit,
                                     run->result == CALL_KILLED ? ", and was killed" : NULL, NULL);
    } else if (run->result == CALL_SUSPENDED && run->cause != STOP_CLAIM_LOST) {
        attempt->outcome = OUTCOME_SUSPENDED;
    } else if (run->cause == STOP_CLAIM_LOST || (run->cause == STOP_SHUTDOWN && !call->complete)) {
        /* Even if it returned success: the signal may have cut a read or a wait short. */
        attempt->outcome = OUTCOME_INTERRUPTED;
        attempt->error = g_strdup("taskd was stopped");
        *cost = COSTS_NOTHING;
    } else if (succeeded) {
        attempt->outcome = OUTCOME_SUCCEEDED;
        run->record->result = g_steal_pointer(&call->result) ?: bytes_new_empty();
    } else {
        attempt->outcome = run->result == CALL_INTERRUPTED ? OUTCOME_INTERRUPTED
                           : run->result == CALL_TIMED_OUT ? OUTCOME_TIMED_OUT
                                                           : OUTCOME_FAILED;
        attempt->error = g_steal_pointer(&call->error) ?: g_strdup("the handler failed without saying why");
        *cost = run->result == CALL_GAVE_UP ? COSTS_ALL : COSTS_USUAL;
        run->record->alone |= run->result == CALL_INTERRUPTED;
    }
}

static void stall(struct run *run)
{
    static int64_t next_warning_us;
    run->delay_ms = STALL_MS;
    run->task->stalled = true;
    if (run->ended_us >= next_warning_us) {
        next_warning_us = run->ended_us + STALL_WARNING_EVERY_US;
        log_warn("tasks of type %s cannot be started, and wait: %s", run->task->class->type->name,
                 run->call.error ?: "no host");
    }
}

void outcome_of_run(struct run *run)
{
    if (run->result == CALL_NO_HOST)
        stall(run);
    /* If nothing ran, no attempt is spent or shown. */
    if (run->result == CALL_NO_HANDLER || run->result == CALL_NO_HOST || (run->cause && !run->started)) {
        if (run->record && run->record->suspended_in)
            run->record->state = STATE_QUEUED;
        task_queue(run->task)->put_back(run);
        return;
    }
    struct attempt attempt = {
        .number = run->call.attempt,
        .started_at = run->started_at ?: run->ended_at,
        .finished_at = run->ended_at,
        .thread = g_strdup(run->thread),
        .plugin = g_strdup(run->call.plugin),
        .log = g_steal_pointer(&run->call.log),
        .has_exit_code = run->call.has_exit_code,
        .exit_code = run->call.exit_code,
        .has_cpu = run->call.usage.has_cpu,
        .cpu_ms = run->call.usage.cpu_ms,
        .peak_memory_bytes = run->call.usage.peak_bytes,
    };
    enum attempt_cost cost = COSTS_USUAL;
    read_attempt(run, &attempt, &cost);
    run->pool->succeeded += attempt.outcome == OUTCOME_SUCCEEDED;
    run->pool->failed += attempt.outcome == OUTCOME_FAILED || attempt.outcome == OUTCOME_TIMED_OUT;
    if (attempt.outcome == OUTCOME_SUSPENDED) {
        retry_suspend(run->record, &attempt, run->call.steps.suspension);
        outcome_write(run);
        return;
    }
    if (attempt.outcome != OUTCOME_SUCCEEDED) {
        char id[ID_TEXT_SIZE];
        log_write(LOGGER, LEVEL_DEBUG, run->record->context, "attempt %u of task %s of type %s: %s: %s",
                  attempt.number, id_format(run->task->id, id), run->record->type,
                  outcome_name(attempt.outcome), attempt.error);
        run_cancel_children(run);
    }
    run->delay_ms = retry_judge(run->record, &attempt, cost, run->call.retry_in_ms, run->call.type_settings);
    outcome_write(run);
}
