/* A pool thread posts its request to the loop and sleeps; the request lives on its stack. */
#include "task/children.h"

#include <semaphore.h>

#include "base/error.h"
#include "task/cluster.h"
#include "task/control.h"
#include "task/gates.h"
#include "task/limits.h"
#include "task/lookup.h"
#include "task/state.h"
#include "task/submit.h"
#include "task/view.h"

#define DEEPEST_CHILD 64

struct child_wait {
    struct message message;
    struct inquiry inquiry;
    sem_t done;
    struct run *run;
    const struct child_request *request;
    uint64_t child;
    bool aside;
    bool answered;
    bool cut_short;
    GBytes *result;
    GError *error;
};

static void ask_loop(struct child_wait *wait, GError **error)
{
    sem_init(&wait->done, 0, 0);
    loop_post(&wait->message);
    while (sem_wait(&wait->done) != 0)
        ;
    sem_destroy(&wait->done);
    if (wait->error)
        g_propagate_error(error, wait->error);
}

static void resume(struct child_wait *wait)
{
    wait->run->awaiting = NULL;
    sem_post(&wait->done);
}

/* It would stand in line behind a task that waits for it. */
static bool shares_key_with_ancestor(const struct record *ancestor, const struct child_request *request)
{
    while (ancestor && request->key) {
        if (g_str_equal(ancestor->type, request->type) && g_strcmp0(ancestor->key, request->key) == 0)
            return true;
        struct task *parent = ancestor->parent ? table_find(ancestor->parent) : NULL;
        ancestor = parent ? task_view_record_of(parent) : NULL;
    }
    return false;
}

static void child_accepted(struct inquiry *inquiry, const struct answer *answer)
{
    struct child_wait *wait = CONTAINER_OF(inquiry, struct child_wait, inquiry);
    struct run *run = wait->run;
    if (answer->error) {
        wait->error = g_error_copy(answer->error);
    } else {
        wait->child = answer->record->id;
        if (!run->children)
            run->children = g_array_new(false, false, sizeof(uint64_t));
        g_array_append_val(run->children, wait->child);
    }
    resume(wait);
}

static void submit_on_loop(struct message *message)
{
    struct child_wait *wait = CONTAINER_OF(message, struct child_wait, message);
    const struct child_request *request = wait->request;
    const struct record *parent = wait->run->record;
    const struct submission submission = {.record = {
                                              .type = request->type,
                                              .executor = request->executor,
                                              .key = (char *)request->key,
                                              .context = (char *)request->context,
                                              .priority = request->priority,
                                              .timeout_ms = request->timeout_ms,
                                              .delay_ms = request->delay_ms,
                                              .payload = request->payload,
                                          }};
    wait->inquiry = (struct inquiry){child_accepted, .owner = parent->owner};
    if (wait->run->cause > STOP_SHUTDOWN)
        error_set(&wait->error, ERROR_CONFLICT, "the task has been asked to stop");
    else if (parent->depth >= DEEPEST_CHILD)
        error_set(&wait->error, ERROR_INVALID, "a child may be at most %d levels deep", DEEPEST_CHILD);
    else if (shares_key_with_ancestor(parent, request))
        error_set(&wait->error, ERROR_INVALID,
                  "an ancestor has the same type and key, so the child could never run");
    if (wait->error)
        resume(wait);
    else
        submit_child(&submission, parent, &wait->inquiry);
}

uint64_t children_submit(struct plugin_call *call, const struct child_request *request, GError **error)
{
    struct child_wait wait = {
        .message.deliver = submit_on_loop, .run = CONTAINER_OF(call, struct run, call), .request = request};
    ask_loop(&wait, error);
    return wait.child;
}

static void place_regained(struct message *message)
{
    resume(CONTAINER_OF(message, struct child_wait, message));
}

static void claim_regained(void *wait)
{
    resume(wait);
}

static void child_ended(struct inquiry *inquiry, const struct answer *answer)
{
    struct child_wait *wait = CONTAINER_OF(inquiry, struct child_wait, inquiry);
    const struct record *child = answer->record;
    struct task *task = wait->run->task;
    wait->answered = true;
    if (answer->error)
        wait->error = g_error_copy(answer->error);
    else if (child->state != STATE_SUCCEEDED)
        error_set(&wait->error, ERROR_CONFLICT, "%s", child->error ?: state_name(child->state));
    else
        wait->result = child->result ? g_bytes_ref(child->result) : bytes_new_empty();

    wait->message.deliver = place_regained;
    if (engine.shared && !task_is_claimed(task))
        cluster_forget_aside(task->id);
    if (!wait->aside)
        resume(wait);
    else if (task_is_claimed(task))
        cluster_rejoin(task->id, claim_regained, wait);
    else
        limits_regain(task, &wait->message);
}

static void await_on_loop(struct message *message)
{
    struct child_wait *wait = CONTAINER_OF(message, struct child_wait, message);
    struct run *run = wait->run;
    run->awaiting = wait;
    if (run->cause) {
        children_stop_awaiting(run);
        return;
    }
    struct task *child = table_find(wait->child);
    if (child ? child->stage != STAGE_FINAL : engine.shared) {
        /* First, so that the place given up goes to the child and not to another parent. */
        if (child && !task_is_claimed(child))
            task_expedite(child);
        wait->aside = true;
        limits_started(run->task, run->started_us);
        limits_release(run->task);
        executor_step_aside(run->pool->executor, run->worker);
        if (engine.shared) {
            cluster_step_aside(run->task->id, wait->child);
            cluster_look_for_work();
        }
    }
    wait->inquiry = (struct inquiry){child_ended, .wait_ms = WAIT_FOREVER, .parts = PART_RESULT};
    lookup(wait->child, SUBJECT_TASK, &wait->inquiry);
}

GBytes *children_await(struct plugin_call *call, uint64_t child, GError **error)
{
    struct run *run = CONTAINER_OF(call, struct run, call);
    struct child_wait wait = {.message.deliver = await_on_loop, .run = run, .child = child};
    ask_loop(&wait, error);
    /* A handler that is being stopped must not wait for a busy pool to notice. */
    if (wait.aside && !wait.cut_short)
        executor_rejoin(run->pool->executor, run->worker);
    return wait.result;
}

void children_stop_awaiting(struct run *run)
{
    struct child_wait *wait = run->awaiting;
    if (!wait)
        return;
    wait->cut_short = true;
    inquiry_abandon(&wait->inquiry);
    if (wait->aside && engine.shared)
        cluster_forget_aside(run->task->id);
    if (wait->answered)
        limits_stop_regaining(run->task, &wait->message);
    else
        error_set(&wait->error, ERROR_CONFLICT, "the task has been asked to stop");
    resume(wait);
}

void children_host_died(struct plugin_call *call)
{
    struct run *run = CONTAINER_OF(call, struct run, call);
    children_stop_awaiting(run);
    children_cancel(run);
}

void children_cancel(struct run *run)
{
    g_autoptr(GArray) children = g_steal_pointer(&run->children);
    for (unsigned i = 0; children && i < children->len; i++)
        control_cancel_quietly(g_array_index(children, uint64_t, i));
}
