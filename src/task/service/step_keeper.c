/*
 * Keeps the steps of running tasks. A pool thread posts its request to the loop and sleeps, so the steps of
 * many tasks share a flush, and a record's steps change only while its pool thread cannot be reading them.
 */
#include "base/error.h"
#include "base/id.h"
#include "task/query/lookup.h"
#include "task/query/results.h"
#include "task/service/service.h"
#include "task/service/submit.h"
#include "task/service/wiring.h"

#define OUTAGE_PAUSE_US 100000
#define RETRIES_AT_ONCE 500
#define STOP_NOTICED_MS 100

struct keeping {
    struct blocking_call call;
    struct run *run;
    GError *error;
    const struct step *given;
    struct step *step; /* the copy that is being stored */
    uint64_t children_after;
    struct store_write write;
    const struct step_request *map;
    struct task_request request;

    const char *signal;
    GBytes *value;

    struct results *results;
    GPtrArray *outcomes;
    size_t outcome_bytes;

    GArray *unrevived;
    struct revival *revivals;
    unsigned reviving;
};

/* A handler is not told of an outage of the store, unless it is asked to stop meanwhile. */
static bool outlasts_outage(const struct plugin_call *call, GError **error)
{
    if (!g_error_matches(*error, TASKD_ERROR, ERROR_UNAVAILABLE) || call->requests)
        return false;
    g_clear_error(error);
    g_usleep(OUTAGE_PAUSE_US);
    return true;
}

static bool ask_loop(struct plugin_call *call, struct keeping *keeping, void (*deliver)(struct message *),
                     GError **error)
{
    keeping->run = CONTAINER_OF(call, struct run, call);
    do
        loop_ask(&keeping->call, deliver);
    while (outlasts_outage(call, &keeping->error));
    if (keeping->error)
        g_propagate_error(error, keeping->error);
    return !keeping->error;
}

static void answer(struct keeping *keeping)
{
    g_clear_pointer(&keeping->step, step_free);
    loop_answer(&keeping->call);
}

/* Storing. */

/* The children that came before a stored step will not be submitted again, so they outlive the attempt. */
static void keep(struct keeping *keeping)
{
    struct run *run = keeping->run;
    struct step *step = g_steal_pointer(&keeping->step);
    if (!run->task->durable && !steps_find(run->record->steps, step->name))
        step_children_pin(step);
    run->kept_child = run->call.steps.last_child;
    task_put_step(run->task, run->record, &run->record->steps, step);
    answer(keeping);
}

static void lose_claim(struct keeping *keeping)
{
    run_stop(keeping->run->task, STOP_CLAIM_LOST);
    error_set(&keeping->error, ERROR_CONFLICT, "another node has claimed the task");
    answer(keeping);
}

static void stored(struct store_write *write, enum write_result result)
{
    (result == WRITE_DONE ? keep : lose_claim)(CONTAINER_OF(write, struct keeping, write));
}

static struct change change_of(const struct keeping *keeping)
{
    return (struct change){CHANGE_STEP, .record = keeping->run->record, .step = keeping->step};
}

static bool adopt_children(struct keeping *keeping)
{
    struct run *run = keeping->run;
    struct step *step = keeping->step = step_copy(keeping->given);
    uint64_t last = run->call.steps.last_child;
    if (last > run->kept_child) {
        /* They have been cancelled, so the work that made them must be done again. */
        if (!run->children->len || g_array_index(run->children, uint64_t, run->children->len - 1) != last)
            return error_set(&keeping->error, ERROR_CONFLICT, ASKED_TO_STOP);
        step->last_child = last;
    }
    g_autoptr(GArray) ids = run_take_children(run, keeping->children_after);
    if (ids && ids->len > STEP_CHILDREN_MAX) {
        g_array_append_vals(run->children, ids->data, ids->len);
        return error_set(&keeping->error, ERROR_TOO_LARGE,
                         "it submitted %u tasks, and the limit is %d; divide them among several steps",
                         ids->len, STEP_CHILDREN_MAX);
    }
    step->children = step->children ?: g_steal_pointer(&ids);
    run->kept_child = last;
    return true;
}

static void store_on_loop(struct message *message)
{
    struct keeping *keeping = CONTAINER_OF(message, struct keeping, call.message);
    if (!adopt_children(keeping)) {
        answer(keeping);
        return;
    }
    keeping->write = (struct store_write){.must_persist = true, .awaited = true};
    if (keeping->run->task->durable)
        *write_add(&keeping->write, CHANGE_STEP) = change_of(keeping);
    write_or_skip(&keeping->write, stored);
}

static bool store(struct plugin_call *call, const struct step *step, uint64_t children_after, GError **error)
{
    return ask_loop(call, &(struct keeping){.given = step, .children_after = children_after}, store_on_loop,
                    error);
}

/* Maps. */

static void map_accepted(struct task_request *request, const struct task_reply *reply)
{
    struct keeping *keeping = CONTAINER_OF(request, struct keeping, request);
    if (!reply->error) {
        keep(keeping);
    } else if (reply->error->code == ERROR_CONFLICT) {
        lose_claim(keeping);
    } else {
        keeping->error = g_error_copy(reply->error);
        answer(keeping);
    }
}

static void store_map_on_loop(struct message *message)
{
    struct keeping *keeping = CONTAINER_OF(message, struct keeping, call.message);
    struct run *run = keeping->run;
    const struct record *options = keeping->map->options;
    if (options->after || options->unique || options->gather || options->run_if)
        error_set(&keeping->error, ERROR_INVALID, "a map takes none of after, run-if, gather and unique");
    if (keeping->error || !children_check(run, &keeping->error)) {
        answer(keeping);
        return;
    }
    struct step *step = keeping->step = step_copy(keeping->given);
    step->batch = id_take(step->count + 1);
    step->last_child = step->batch + step->count * ID_STEP;
    keeping->request = (struct task_request){map_accepted, .owner = run->record->owner};
    struct change change = change_of(keeping);
    submit_map(batch_body_of_payloads(options, keeping->map->payloads), &change, run->task->durable,
               &keeping->request);
}

static bool store_map(struct plugin_call *call, const struct step *step, const struct step_request *request,
                      GError **error)
{
    const struct record *parent = CONTAINER_OF(call, struct run, call)->record;
    while (!ancestors_check(parent, request->options, &(bool){0}, error))
        if (!outlasts_outage(call, error))
            return false;
    struct keeping keeping = {.given = step, .map = request};
    return ask_loop(call, &keeping, store_map_on_loop, error);
}

static bool add_outcomes(struct keeping *keeping, const GPtrArray *records)
{
    for (unsigned i = 0; i < records->len; i++) {
        const struct record *record = records->pdata[i];
        if (!state_is_final(record->state))
            return false;
        struct record *outcome = record_copy(record);
        if (outcome->state == STATE_PRUNED)
            record_end(outcome, STATE_FAILED, "it is no longer known", 0);
        g_ptr_array_add(keeping->outcomes, outcome);
        keeping->outcome_bytes += outcome->result ? g_bytes_get_size(outcome->result) : 0;
    }
    char batch[ID_TEXT_SIZE];
    return keeping->outcome_bytes <= STEPS_BYTES_MAX ||
           error_set(&keeping->error, ERROR_TOO_LARGE,
                     "its results are over the %d MiB that a task's steps may have; let the children return "
                     "less. GET /batches/%s/results gives them",
                     STEPS_BYTES_MAX >> 20, id_format(keeping->given->batch, batch));
}

static void collect_piece(const struct results_piece *piece, void *context)
{
    struct keeping *keeping = context;
    keeping->error = piece->error ? g_error_copy(piece->error) : NULL;
    if (piece->error || !add_outcomes(keeping, piece->records)) {
        g_clear_pointer(&keeping->outcomes, g_ptr_array_unref);
    } else if (!piece->last) {
        results_read(keeping->results, collect_piece, keeping);
        return;
    }
    results_free(keeping->results);
    answer(keeping);
}

static void collect_on_loop(struct message *message)
{
    struct keeping *keeping = CONTAINER_OF(message, struct keeping, call.message);
    g_autoptr(GArray) ids = step_children(keeping->given);
    keeping->outcomes = record_array_new();
    keeping->outcome_bytes = 0;
    keeping->results = results_new(ids);
    results_read(keeping->results, collect_piece, keeping);
}

static GPtrArray *collect(struct plugin_call *call, const struct step *step, GError **error)
{
    struct keeping keeping = {.given = step};
    ask_loop(call, &keeping, collect_on_loop, error);
    return keeping.outcomes;
}

/* Reviving. */

struct revival {
    struct task_request request;
    struct keeping *keeping;
};

/* Retrying a child that has succeeded or is unfinished conflicts, which is no error here. */
static void revived(struct task_request *request, const struct task_reply *reply)
{
    struct keeping *keeping = CONTAINER_OF(request, struct revival, request)->keeping;
    const GError *error = reply->error;
    if (error && !keeping->error && error->code != ERROR_CONFLICT && error->code != ERROR_BUSY &&
        error->code != ERROR_NOT_FOUND)
        keeping->error = g_error_copy(error);
    if (--keeping->reviving == 0)
        loop_later(&keeping->call.message);
}

static void revive_on_loop(struct message *message)
{
    struct keeping *keeping = CONTAINER_OF(message, struct keeping, call.message);
    GArray *ids = keeping->unrevived = keeping->unrevived ?: step_children(keeping->given);
    unsigned count = keeping->reviving = MIN(ids->len, RETRIES_AT_ONCE);
    if (keeping->error || !children_check(keeping->run, &keeping->error) || !count) {
        g_clear_pointer(&keeping->unrevived, g_array_unref);
        answer(keeping);
        return;
    }
    for (unsigned i = 0; i < count; i++) {
        keeping->revivals[i] = (struct revival){{revived, .owner = keeping->run->record->owner}, keeping};
        tasks_retry(g_array_index(ids, uint64_t, i), &keeping->revivals[i].request);
    }
    g_array_remove_range(ids, 0, count);
}

/* A child that the task's last end has cancelled may still be stopping, and can be retried only after that.
 */
static bool outlast_cancel(const struct plugin_call *call, uint64_t child, GError **error)
{
    for (int64_t wait_ms = 0; !call->requests; wait_ms = STOP_NOTICED_MS) {
        g_autoptr(stored_record) record = lookup_blocking(child, wait_ms, error);
        if (!outlasts_outage(call, error) && (!record || !record->cancelling))
            return !*error;
    }
    return error_set(error, ERROR_CONFLICT, ASKED_TO_STOP);
}

static bool revive(struct plugin_call *call, const struct step *step, GError **error)
{
    for (unsigned i = 0; step->children && i < step->children->len; i++)
        if (!outlast_cancel(call, g_array_index(step->children, uint64_t, i), error))
            return false;
    g_autofree struct revival *revivals = g_new(struct revival, RETRIES_AT_ONCE);
    return ask_loop(call, &(struct keeping){.given = step, .revivals = revivals}, revive_on_loop, error);
}

/* Signals. */

static void find_signal_on_loop(struct message *message)
{
    struct keeping *keeping = CONTAINER_OF(message, struct keeping, call.message);
    const struct step *signal = steps_find(keeping->run->record->signals, keeping->signal);
    keeping->value = signal ? g_bytes_ref(signal->value) : NULL;
    answer(keeping);
}

static GBytes *find_signal(struct plugin_call *call, const char *name, GError **error)
{
    struct keeping keeping = {.signal = name};
    if (!CONTAINER_OF(call, struct run, call)->task->durable)
        ask_loop(call, &keeping, find_signal_on_loop, error);
    else
        while (!(keeping.value = store_get_signal(engine.store, call->id, name, error)) &&
               outlasts_outage(call, error))
            continue;
    return keeping.value;
}

const struct step_keeper step_keeper = {store, store_map, find_signal, collect, revive};
