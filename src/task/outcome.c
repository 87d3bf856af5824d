#include "task/outcome.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/log.h"
#include "base/units.h"
#include "task/batch.h"
#include "task/children.h"
#include "task/cluster.h"
#include "task/crowd.h"
#include "task/failure_log.h"
#include "task/follow_up.h"
#include "task/gates.h"
#include "task/keys.h"
#include "task/limits.h"
#include "task/lookup.h"
#include "task/memory.h"
#include "task/state.h"

#define LOGGER "taskd.task"
#define STALL_MS 1000
#define STALL_WARNING_EVERY_US 10000000

/* Takes over `record`, which is NULL if only the store has it. */
static void finish(struct task *task, enum task_state state, struct record *record)
{
    uint64_t id = task->id;
    task->lane->kind->ended[state]++;
    if (state == STATE_FAILED || state == STATE_TIMED_OUT)
        failure_log_add(record);
    task->cancelled = task->awaited = false;
    keys_leave(task);
    limits_release(task);
    if (task->durable) {
        /* Its batch's waiters read the store, and are answered after it has left the table. */
        batch_count_end(task, state);
        task_free(task);
        waiters_wake(id, record);
        record_free(record);
        return;
    }
    task_keep_record(task, record);
    task_set_stage(task, STAGE_FINAL);
    waiters_wake(id, record);
    batch_count_end(task, state);
    memory_retain(task);
}

static void let_go(struct task *task)
{
    uint64_t id = task->id;
    task_free(task);
    waiters_wake(id, NULL);
}

static void settle(struct run *run)
{
    struct task *task = run->task;
    struct record *record = g_steal_pointer(&run->record), *follow_up = g_steal_pointer(&run->follow_up);
    bool held_caller = run->outside;
    int64_t delay_ms = run->delay_ms;
    atomic_store(&task->run, NULL);
    if (follow_up)
        follow_up_start(follow_up, run->follow_up_durable);
    run_free(run);

    if (record && state_is_final(record->state)) {
        finish(task, record->state, record);
    } else if (task_is_claimed(task)) {
        record_free(record);
        let_go(task);
    } else {
        uint64_t id = task->id;
        task_set_delay(task, delay_ms);
        if (record)
            task_keep_record(task, record);
        task_advance(task);
        if (held_caller)
            waiters_wake(id, NULL);
    }
}

static void run_stored(struct store_write *write, enum write_result result)
{
    struct run *run = CONTAINER_OF(write, struct run, write);
    if (result != WRITE_DONE) {
        char id[ID_TEXT_SIZE];
        log_warn("the late result of task %s was refused: another node has claimed it",
                 id_format(run->task->id, id));
        g_clear_pointer(&run->record, record_free);
        g_clear_pointer(&run->follow_up, record_free);
    }
    settle(run);
}

static void store_run(struct run *run)
{
    struct task *task = run->task;
    task_set_stage(task, STAGE_STORING);
    run->write = (struct store_write){
        .done = run_stored, .insists = true, .awaited = task->keyed || task->awaited || crowd_of(task->id)};
    run->record->executor = task->lane->executor;
    if (task->durable)
        write_add(&run->write, CHANGE_UPDATE)->record = run->record;
    if (task->durable && run->started)
        run->rate_note = limits_note_start(task->lane->kind, run->started_at, &run->write);
    if (state_is_final(run->record->state) &&
        (run->follow_up = follow_up_of_outcome(run->record, run->call.type_settings)))
        run->follow_up_durable = follow_up_join_write(run->follow_up, &run->write);
    if (run->write.count)
        store_write(engine.store, &run->write);
    else
        settle(run);
}

void outcome_store(struct task *task, struct record *record, struct run_slot *slot)
{
    struct run *run = g_slice_new(struct run);
    *run = (struct run){
        .call.type_settings = task->lane->kind->type, .task = task, .record = record, .slot = slot};
    run->delay_ms = record->due_at ? MAX(record->due_at - clock_wall_ms(), 0) : 0;
    store_run(run);
}

void task_give_back(struct task *task)
{
    struct record *record = task_take_record(task);
    record->state = STATE_QUEUED;
    outcome_store(task, record, NULL);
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
        log_warn("tasks of type %s cannot be started, and wait: %s", run->task->lane->kind->name,
                 run->call.error ?: "no host");
    }
}

/* No attempt is spent or shown. */
static void nothing_ran(struct run *run)
{
    struct task *task = run->task;
    if (run->result == CALL_NO_HOST)
        stall(run);
    if (!task_is_claimed(task)) {
        settle(run);
        return;
    }
    run->record->state = run->delay_ms ? STATE_SCHEDULED : STATE_QUEUED;
    run->record->due_at = run->delay_ms ? run->ended_at + run->delay_ms : 0;
    store_run(run);
}

void outcome_of_run(struct run *run)
{
    if (run->result == CALL_NO_HANDLER || run->result == CALL_NO_HOST || (run->cause && !run->started)) {
        nothing_ran(run);
        return;
    }
    struct attempt attempt = {
        .number = run->call.attempt,
        .started_at = run->started_at ?: run->ended_at,
        .finished_at = run->ended_at,
        .thread = g_strdup(run->thread),
        .plugin = g_strdup(run->call.plugin),
        .node = task_is_claimed(run->task) ? g_strdup(cluster_node_name()) : NULL,
        .log = g_steal_pointer(&run->call.log),
        .has_exit_code = run->call.has_exit_code,
        .exit_code = run->call.exit_code,
    };
    enum attempt_cost cost = COSTS_USUAL;
    read_attempt(run, &attempt, &cost);
    if (attempt.outcome != OUTCOME_SUCCEEDED) {
        char id[ID_TEXT_SIZE];
        log_write(LOGGER, LEVEL_DEBUG, run->record->context, "attempt %u of task %s of type %s: %s: %s",
                  attempt.number, id_format(run->task->id, id), run->record->type,
                  outcome_name(attempt.outcome), attempt.error);
        children_cancel(run);
    }
    run->delay_ms = retry_judge(run->record, &attempt, cost, run->call.retry_in_ms, run->call.type_settings);
    store_run(run);
}

struct ending {
    struct store_write write;
    struct task *task;
    char *error;
};

void task_add_end(struct task *task, enum task_state state, const char *error, struct store_write *write)
{
    task_set_stage(task, STAGE_STORING);
    struct change *change = write_add(write, CHANGE_END);
    change->id = task->id;
    change->state = state;
    change->text = error;
    change->at = clock_wall_ms();
}

static void mark_ended(struct record *record, enum task_state state, const char *error, int64_t at)
{
    record->state = state;
    record->finished_at = at;
    g_free(record->error);
    record->error = g_strdup(error);
}

void task_ended(struct task *task, const struct change *end)
{
    struct record *record = task_take_record(task);
    if (record)
        mark_ended(record, end->state, end->text, end->at);
    finish(task, end->state, record);
}

static void end_stored(struct store_write *write, UNUSED enum write_result result)
{
    g_autofree struct ending *ending = CONTAINER_OF(write, struct ending, write);
    task_ended(ending->task, &write->changes[0]);
    g_free(ending->error);
}

void task_end(struct task *task, enum task_state state, const char *error)
{
    if (task_is_claimed(task)) {
        /* Only an update is fenced. */
        struct record *record = task_take_record(task);
        mark_ended(record, state, error, clock_wall_ms());
        outcome_store(task, record, NULL);
        return;
    }
    struct ending *ending = g_new(struct ending, 1);
    *ending = (struct ending){
        {.done = end_stored, .insists = true, .deferrable = task->blocked}, task, g_strdup(error)};
    task_add_end(task, state, ending->error, &ending->write);
    if (task->durable)
        store_write(engine.store, &ending->write);
    else
        end_stored(&ending->write, WRITE_DONE);
}
