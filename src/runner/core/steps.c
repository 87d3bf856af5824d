#include "runner/core/steps.h"

#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/units.h"
#include "runner/core/runner.h"

#define WAIT_MS_MAX (INT64_C(100) * 366 * 24 * 60 * 60 * 1000)
#define NO_CHILDREN UINT64_MAX

static enum step_kind kind_of(enum step_operation operation)
{
    return operation == STEP_AWAIT_TIME     ? STEP_SLEEP
           : operation == STEP_AWAIT_SIGNAL ? STEP_SIGNAL
           : operation == STEP_AWAIT_MAP    ? STEP_MAP
                                            : STEP_PLAIN;
}

/* Makes it the newest, if the task has room for it. */
static bool assign_position(const struct plugin_call *call, struct step *step, GError **error)
{
    const struct steps *stored = *call->steps.stored;
    const struct step *replaced = steps_find(stored, step->name);
    step->position = (stored ? stored->last_position : 0) + 1;
    if ((stored ? stored->bytes : 0) - step_value_size(replaced) + step_value_size(step) > STEPS_BYTES_MAX)
        return error_set(error, ERROR_TOO_LARGE,
                         "the values of a task's steps may have %d MiB together; keep large ones elsewhere",
                         STEPS_BYTES_MAX >> 20);
    return true;
}

static bool store(struct plugin_call *call, struct step step, uint64_t children_after, GError **error)
{
    return assign_position(call, &step, error) &&
           call->steps.keeper->store(call, &step, children_after, error);
}

static bool finish(struct plugin_call *call, struct step step, GError **error)
{
    step.finished_at = clock_wall_ms();
    return store(call, step, NO_CHILDREN, error);
}

static enum step_answer suspend(struct plugin_call *call, const char *name)
{
    call->steps.suspension = step_copy(steps_find(*call->steps.stored, name));
    g_clear_pointer(&call->steps.suspension->value, g_bytes_unref);
    return STEP_SUSPENDED;
}

static enum step_answer give_value(const struct step *step, struct step_request *request)
{
    request->found = step->value ? g_bytes_ref(step->value) : bytes_new_empty();
    return STEP_VALUE;
}

static enum step_answer checkpoint(struct plugin_call *call, struct step step,
                                   const struct step_request *request, GError **error)
{
    const uint64_t *claim = call->steps.claimed ? g_tree_lookup(call->steps.claimed, step.name) : NULL;
    uint64_t children_after = claim && !step.finished_at ? *claim : NO_CHILDREN;
    step.value = request->value;
    step.finished_at = clock_wall_ms();
    return store(call, step, children_after, error) ? STEP_DONE : STEP_REFUSED;
}

static bool revive(struct plugin_call *call, struct step step, GError **error)
{
    step.retries = call->steps.retries;
    return call->steps.keeper->revive(call, &step, error) &&
           call->steps.keeper->store(call, &step, NO_CHILDREN, error);
}

static enum step_answer recall(struct plugin_call *call, struct step step, struct step_request *request,
                               GError **error)
{
    if (!step.finished_at)
        return STEP_NONE;
    if (step.children && step.retries != call->steps.retries && !revive(call, step, error))
        return STEP_REFUSED;
    return give_value(steps_find(*call->steps.stored, request->name), request);
}

static bool is_overdue(const struct call_steps *steps, const struct step *step)
{
    int64_t slack_ms = g_strcmp0(steps->woken_in, step->name) == 0 ? steps->clock_slack_ms : 0;
    return step->deadline && step->deadline <= clock_wall_ms() + slack_ms;
}

/* A sleep is the wait for a signal that nobody can send. */
static enum step_answer await(struct plugin_call *call, struct step step, struct step_request *request,
                              GError **error)
{
    bool sleeps = step.kind == STEP_SLEEP, is_new = !step.position;
    if (is_new && (sleeps || request->ms != AWAIT_FOREVER))
        step.deadline = clock_wall_ms() + CLAMP(request->ms, 0, WAIT_MS_MAX);
    if (!step.finished_at) {
        /* The clock first, so that a signal that was stored before the deadline is found. */
        bool overdue = is_overdue(&call->steps, &step);
        g_autoptr(GBytes) value = sleeps ? NULL : call->steps.keeper->find_signal(call, step.name, error);
        if (*error)
            return STEP_REFUSED;
        if (!value && !overdue)
            return !is_new || store(call, step, NO_CHILDREN, error) ? suspend(call, request->name)
                                                                    : STEP_REFUSED;
        step.value = value;
        step.timed_out = !value && !sleeps;
        if (!finish(call, step, error))
            return STEP_REFUSED;
    }
    const struct step *finished = steps_find(*call->steps.stored, request->name);
    return sleeps ? STEP_DONE : finished->timed_out ? STEP_TIMED_OUT : give_value(finished, request);
}

static bool all_succeeded(const GPtrArray *outcomes)
{
    for (unsigned i = 0; i < outcomes->len; i++)
        if (((const struct record *)outcomes->pdata[i])->state != STATE_SUCCEEDED)
            return false;
    return true;
}

static enum step_answer start_map(struct plugin_call *call, struct step step, struct step_request *request,
                                  GError **error)
{
    step.count = request->payloads->len;
    INVARIANT(step.count <= STEP_CHILDREN_MAX); /* split_payloads has checked that */
    if (step.count)
        return assign_position(call, &step, error) &&
                       call->steps.keeper->store_map(call, &step, request, error)
                   ? suspend(call, request->name)
                   : STEP_REFUSED;
    if (!finish(call, step, error))
        return STEP_REFUSED;
    request->outcomes = record_array_new();
    return STEP_DONE;
}

/* Children are revived only once all have ended, since the task's last end may still be cancelling some. */
static enum step_answer map(struct plugin_call *call, struct step step, struct step_request *request,
                            GError **error)
{
    if (!step.position)
        return start_map(call, step, request, error);
    if (step.count != request->payloads->len) {
        error_set(
            error, ERROR_INVALID,
            "it had %u items and now has %u; the code or its input has changed, so submit the task anew",
            step.count, request->payloads->len);
        return STEP_REFUSED;
    }
    bool retried = step.retries != call->steps.retries;
    g_autoptr(GPtrArray) outcomes = !step.finished_at ? NULL
                                    : step.value      ? outcomes_decode(step.value)
                                                      : record_array_new();
    if (!outcomes || (retried && !all_succeeded(outcomes))) {
        g_clear_pointer(&outcomes, g_ptr_array_unref);
        if (!(outcomes = call->steps.keeper->collect(call, &step, error)))
            return *error ? STEP_REFUSED : suspend(call, request->name);
        step.finished_at = 0;
        step.value = NULL;
        if (retried && !all_succeeded(outcomes))
            return revive(call, step, error) ? suspend(call, request->name) : STEP_REFUSED;
        g_autoptr(GBytes) value = step.value = outcomes_encode(outcomes);
        if (!finish(call, step, error))
            return STEP_REFUSED;
        g_ptr_array_unref(outcomes);
        outcomes = outcomes_decode(value);
    }
    request->outcomes = g_steal_pointer(&outcomes);
    return STEP_DONE;
}

static bool claims(const struct step_request *request)
{
    return request->operation >= STEP_CLAIM;
}

static bool check_use(const struct call_steps *steps, const struct step_request *request,
                      const struct step *stored, GError **error)
{
    enum step_kind kind = kind_of(request->operation);
    if (claims(request) && steps->claimed && g_tree_lookup(steps->claimed, request->name))
        return error_set(
            error, ERROR_INVALID,
            "the name is used twice in one run; give each step its own, in a loop with its number");
    if (stored && stored->kind != kind)
        return error_set(error, ERROR_INVALID,
                         "it is stored as a %s and is now a %s; if the code has changed, give it a new name",
                         step_kind_name(stored->kind), step_kind_name(kind));
    if (!stored && request->operation != STEP_RECALL && steps_count(*steps->stored) >= STEPS_MAX)
        return error_set(error, ERROR_TOO_LARGE,
                         "a task may have %d steps; go on in a new task, or replace one checkpoint",
                         STEPS_MAX);
    return true;
}

static enum step_answer perform(struct plugin_call *call, struct step_request *request, GError **error)
{
    struct call_steps *steps = &call->steps;
    const struct step *stored = steps_find(*steps->stored, request->name);
    if (!check_use(steps, request, stored, error))
        return STEP_REFUSED;
    /* It borrows what it points to, and only until it has been stored. */
    struct step step =
        stored ? *stored
               : (struct step){(char *)request->name, kind_of(request->operation), .retries = steps->retries};
    enum step_answer answer = request->operation == STEP_CHECKPOINT  ? checkpoint(call, step, request, error)
                              : step.kind == STEP_PLAIN              ? recall(call, step, request, error)
                              : request->operation == STEP_AWAIT_MAP ? map(call, step, request, error)
                                                                     : await(call, step, request, error);
    if (claims(request) && answer != STEP_REFUSED) {
        steps->claimed = steps->claimed ?: text_tree_new(g_free, g_free);
        g_tree_insert(steps->claimed, g_strdup(request->name),
                      g_memdup2(&steps->last_child, sizeof(uint64_t)));
    }
    return answer;
}

static enum step_answer apply_rules(struct plugin_call *call, struct step_request *request, GError **error)
{
    struct call_steps *steps = &call->steps;
    GError *cause = NULL;
    if (!steps->keeper) {
        error_set(error, ERROR_UNSUPPORTED, "steps cannot be stored here");
        return STEP_REFUSED;
    }
    if (request->operation != STEP_CHECKPOINT && (steps->misuse || steps->suspension)) {
        if (steps->misuse)
            error_set(error, ERROR_INVALID, "%s", steps->misuse);
        return steps->misuse ? STEP_MISUSED : STEP_SUSPENDED;
    }
    if (step_check_name(request->name, &cause)) {
        enum step_answer answer = perform(call, request, &cause);
        if (!cause)
            return answer;
        g_prefix_error(&cause, "%s \"%s\": ", step_kind_name(kind_of(request->operation)), request->name);
    }
    bool misused = cause->code == ERROR_INVALID || cause->code == ERROR_TOO_LARGE;
    if (misused && !steps->misuse)
        steps->misuse = g_strdup(cause->message);
    g_propagate_error(error, cause);
    return misused ? STEP_MISUSED : STEP_REFUSED;
}

static bool split_payloads(const struct plugin_call *call, GBytes *body, GPtrArray *payloads, GError **error)
{
    size_t total;
    const char *bytes = g_bytes_get_data(body, &total);
    for (size_t at = 0; at < total;) {
        size_t size = 0, start = at;
        while (at < total && g_ascii_isdigit(bytes[at]) && size <= total)
            size = size * 10 + (size_t)(bytes[at++] - '0');
        if (at == start || at == total || bytes[at++] != '\n' || size > total - at)
            return error_set(error, ERROR_INVALID, "each payload must follow a line with its size");
        if (!call_check_child_payload(call, size, error))
            return false;
        if (payloads->len == STEP_CHILDREN_MAX)
            return error_set(error, ERROR_TOO_LARGE, "it has over %d items; give each child several",
                             STEP_CHILDREN_MAX);
        g_ptr_array_add(payloads, g_bytes_new(bytes + at, size));
        at += size;
    }
    return true;
}

static bool check_size(const struct plugin_call *call, bool is_map, size_t size, GError **error)
{
    int64_t max_bytes = is_map ? 4 * call->limits->payload_bytes : call->limits->result_bytes;
    if (size <= (size_t)max_bytes)
        return true;
    g_autofree char *limit = size_format(max_bytes);
    return error_set(error, ERROR_TOO_LARGE, "its %s over %s; send less, or raise taskd.limits.%s-size",
                     is_map ? "payloads together are" : "value is", limit, is_map ? "payload" : "result");
}

enum step_answer call_perform_step(struct plugin_call *call, struct step_request *request, GBytes *body,
                                   size_t size, GError **error)
{
    bool is_map = request->operation == STEP_AWAIT_MAP;
    g_autoptr(GPtrArray) payloads =
        is_map ? g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref) : NULL;
    request->value = body;
    request->payloads = payloads;
    if (!*error && check_size(call, is_map, size, error) &&
        (!is_map || split_payloads(call, body, payloads, error)))
        return apply_rules(call, request, error);
    if (step_check_name(request->name, NULL))
        g_prefix_error(error, "step \"%s\": ", request->name);
    call->steps.misuse = call->steps.misuse ?: g_strdup((*error)->message);
    return STEP_MISUSED;
}

enum call_result plugin_call_settle_steps(struct plugin_call *call, enum call_result result)
{
    if (!call->steps.misuse)
        return call->steps.suspension ? CALL_SUSPENDED : result;
    g_free(call->error);
    call->error = g_strdup(call->steps.misuse);
    return CALL_GAVE_UP;
}

void call_steps_clear(struct call_steps *steps)
{
    g_clear_pointer(&steps->claimed, g_tree_unref);
    g_clear_pointer(&steps->suspension, step_free);
    g_clear_pointer(&steps->misuse, g_free);
}
