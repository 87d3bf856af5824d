/* A pool thread posts its request to the loop and sleeps; the request lives on its stack. */
#include "task/service/wiring.h"

#include "base/error.h"
#include "base/id.h"
#include "task/core/dispatch.h"
#include "task/query/lookup.h"
#include "task/service/admission.h"
#include "task/service/deadlock.h"
#include "task/service/submit.h"

#define CHILDREN_CHECKED_AT_ONCE 1000

_Static_assert(AWAIT_FOREVER == WAIT_FOREVER, "a wait is passed on as it is");

struct child_wait {
    struct blocking_call call;
    struct task_request request;
    struct run *run;
    const struct record *wanted;
    struct child_await *await;
    struct deadlock_watch deadlock;
    uint64_t child;
    bool is_ancestors_twin;
    bool aside;
    bool child_has_ended;
    bool cut_short;
    GBytes *result;
    GError *error;
};

static void ask_loop(struct child_wait *wait, void (*deliver)(struct message *), GError **error)
{
    loop_ask(&wait->call, deliver);
    if (wait->error)
        g_propagate_error(error, wait->error);
}

/* Children mostly end in order, so this stops at the first that the table still has. */
static void note_stored_children(struct run *run)
{
    for (int i = 0;
         i < CHILDREN_CHECKED_AT_ONCE && run->children && run->children_checked < run->children->len; i++) {
        uint64_t id = g_array_index(run->children, uint64_t, run->children_checked);
        if (table_find(id))
            return;
        ids_append(&run->stored_children, id);
        run->children_checked++;
    }
}

static void resume(struct child_wait *wait)
{
    if (wait->await && !engine.durable_queue->begin_await)
        note_stored_children(wait->run);
    if (wait->aside)
        QUEUE_CALL(engine.durable_queue, end_await, wait->run->task->id);
    wait->run->awaiting = NULL;
    loop_answer(&wait->call);
}

bool children_check(const struct run *run, GError **error)
{
    return run->cause <= STOP_SHUTDOWN || error_set(error, ERROR_CONFLICT, ASKED_TO_STOP);
}

static void child_accepted(struct task_request *request, const struct task_reply *reply)
{
    struct child_wait *wait = CONTAINER_OF(request, struct child_wait, request);
    struct run *run = wait->run;
    wait->child = reply->record ? reply->record->id : reply->pruned;
    run->call.found_twin = request->duplicate;
    if (wait->is_ancestors_twin)
        run->ancestors_twin = wait->child;
    if (reply->error) {
        wait->error = g_error_copy(reply->error);
    } else if (!request->duplicate) {
        ids_append(&run->children, wait->child);
        run->call.steps.last_child = wait->child;
    }
    resume(wait);
}

static void submit_on_loop(struct message *message)
{
    struct child_wait *wait = CONTAINER_OF(message, struct child_wait, call.message);
    const struct record *request = wait->wanted;
    const struct record *parent = wait->run->record;
    const struct submission submission = {.record = *request};
    wait->request = (struct task_request){child_accepted, .owner = parent->owner};
    if (!children_check(wait->run, &wait->error))
        resume(wait);
    else
        submit_child(&submission, parent, &wait->request);
}

static uint64_t children_submit(struct plugin_call *call, const struct record *request, GError **error)
{
    struct child_wait wait = {.run = CONTAINER_OF(call, struct run, call), .wanted = request};
    if (ancestors_check(wait.run->record, request, &wait.is_ancestors_twin, &wait.error))
        ask_loop(&wait, submit_on_loop, error);
    else
        g_propagate_error(error, wait.error);
    return wait.child;
}

static void permit_regained(struct message *message)
{
    resume(CONTAINER_OF(message, struct child_wait, call.message));
}

static void take_outcome(struct child_wait *wait, const struct task_reply *reply)
{
    const struct record *child = reply->record;
    wait->await->seen = !reply->error;
    wait->await->state = reply->error ? STATE_FAILED : child->state;
    if (reply->error)
        wait->error = g_error_copy(reply->error);
    else if (child->state != STATE_SUCCEEDED)
        error_set(&wait->error, ERROR_CONFLICT, "%s", child->error ?: state_name(child->state));
    else
        wait->result = child->result ? g_bytes_ref(child->result) : bytes_new_empty();
}

static void child_ended(struct task_request *request, const struct task_reply *reply)
{
    struct child_wait *wait = CONTAINER_OF(request, struct child_wait, request);
    struct task *task = wait->run->task;
    deadlock_watch_stop(&wait->deadlock);
    wait->child_has_ended = true;
    take_outcome(wait, reply);
    wait->call.message.deliver = permit_regained;
    if (wait->aside)
        task_queue(task)->regain_permit(task, &wait->call.message);
    else
        resume(wait);
}

static void end_deadlock(struct deadlock_watch *watch, GError *error)
{
    struct child_wait *wait = CONTAINER_OF(watch, struct child_wait, deadlock);
    task_request_abandon(&wait->request);
    task_request_fail(&wait->request, error);
}

static void children_stop_awaiting(struct run *run)
{
    struct child_wait *wait = run->awaiting;
    if (!wait)
        return;
    wait->cut_short = true;
    deadlock_watch_stop(&wait->deadlock);
    task_request_abandon(&wait->request);
    if (wait->child_has_ended)
        task_queue(run->task)->cancel_regain(run->task, &wait->call.message);
    else
        error_set(&wait->error, ERROR_CONFLICT, ASKED_TO_STOP);
    resume(wait);
}

static void await_on_loop(struct message *message)
{
    struct child_wait *wait = CONTAINER_OF(message, struct child_wait, call.message);
    struct run *run = wait->run;
    run->awaiting = wait;
    if (run->cause) {
        children_stop_awaiting(run);
        return;
    }
    if (wait->child == run->ancestors_twin && wait->await->wait_ms) {
        error_set(&wait->error, ERROR_INVALID,
                  "that task has the unique value of this one or of an ancestor, so it cannot end first");
        resume(wait);
        return;
    }
    struct task *child = table_find(wait->child);
    /* A child that the table lacks is final, unless a shared store has it. */
    if (wait->await->wait_ms &&
        (child ? child->stage != STAGE_FINAL : engine.durable_queue->begin_await != NULL)) {
        /* First, so that the thread given up goes to the child and not to another parent. */
        if (child)
            QUEUE_CALL(task_queue(child), expedite, child);
        if (child && child->stage == STAGE_STORING)
            early_answers_hurry();
        wait->aside = true;
        QUEUE_CALL(task_queue(run->task), started, run);
        QUEUE_CALL(task_queue(run->task), release_permit, run->task);
        executor_step_aside(run->pool->executor, run->worker);
        QUEUE_CALL(engine.durable_queue, begin_await, run->task->id, wait->child);
    }
    wait->deadlock = (struct deadlock_watch){run->record, wait->child, .found = end_deadlock};
    if (wait->await->wait_ms == WAIT_FOREVER)
        deadlock_watch_start(&wait->deadlock);
    wait->request = (struct task_request){child_ended, .wait_ms = wait->await->wait_ms, .parts = PART_RESULT};
    lookup(wait->child, SUBJECT_TASK, &wait->request);
}

/* The pool thread reads a child that is known to have ended by itself, which saves waking three threads. */
static bool read_stored_outcome(struct child_wait *wait, GError **error)
{
    struct run *run = wait->run;
    if (!run->stored_children || run->call.requests ||
        !g_array_binary_search(run->stored_children, &wait->child, id_compare, NULL))
        return false;
    g_autoptr(stored_record) child = store_get(engine.store, wait->child, PART_RESULT, NULL);
    if (!child || !state_is_final(child->state))
        return false;
    take_outcome(wait, &(struct task_reply){.record = child});
    if (wait->error)
        g_propagate_error(error, wait->error);
    return true;
}

static GBytes *children_await(struct plugin_call *call, struct child_await *await, GError **error)
{
    struct run *run = CONTAINER_OF(call, struct run, call);
    struct child_wait wait = {.run = run, .await = await, .child = await->id};
    if (!read_stored_outcome(&wait, error))
        ask_loop(&wait, await_on_loop, error);
    /* A handler that is being stopped must not wait for a busy pool to notice. */
    if (wait.aside && !wait.cut_short)
        executor_rejoin(run->pool->executor, run->worker);
    return wait.result;
}

const struct child_operations child_operations = {children_submit, children_await, children_stop_awaiting,
                                                  &step_keeper};
