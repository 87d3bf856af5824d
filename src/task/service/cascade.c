/*
 * Retries that also revive what the failure cancelled. A round lists the cancelled tasks, plans, stores the
 * plan as metadata and retries by it. A failure may still be spreading meanwhile, so rounds repeat until one
 * finds nothing new.
 *
 * A stored plan is carried out even if its request is not: after a crash, by another node, or once there is
 * room under `limits.pending`, and the rounds go on from there. Then a task is retried only if it has not
 * ended again since the plan was made.
 */
#include <inttypes.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "model/cascade_plan.h"
#include "task/core/queue.h"
#include "task/local/local.h"
#include "task/query/search.h"
#include "task/service/bulk.h"
#include "task/service/service.h"
#include "task/service/wiring.h"

/* The text is the instant of the plan, its ids, and one of the two marks with the caller's token. */
#define PREFIX "cascade/"
#define OWN_TASKS "/own:"
#define ALL_TASKS "/all:"
#define TRY_AGAIN_US 1000000

struct stored_plan {
    struct task_request request; /* stands for the caller, who has gone */
    struct timer timer;
    char *name;
    char *text;
    bool foreign; /* its node is probably at work on it */
};

static GHashTable *stored_plans; /* by name: all that this daemon knows of */

static void carry_out(struct timer *timer);

static struct stored_plan *stored_plan_new(char *name)
{
    struct stored_plan *plan = g_new(struct stored_plan, 1);
    *plan = (struct stored_plan){.timer.fire = carry_out, .name = name};
    stored_plans = stored_plans ?: g_hash_table_new(g_str_hash, g_str_equal);
    g_hash_table_insert(stored_plans, name, plan);
    return plan;
}

static void stored_plan_free(struct stored_plan *plan)
{
    g_hash_table_remove(stored_plans, plan->name);
    timer_stop(&plan->timer);
    g_free(plan->name);
    g_free(plan->text);
    g_free(plan);
}

static void stored_plan_finish(struct stored_plan *plan)
{
    if (!engine.stopped)
        metadata_write(plan->name, NULL);
    stored_plan_free(plan);
}

static void stored_plan_postpone(struct stored_plan *plan)
{
    if (engine.stopped)
        stored_plan_free(plan);
    else
        timer_start(&plan->timer, TRY_AGAIN_US);
}

void cascades_follow_metadata(GHashTable *metadata)
{
    g_autoptr(GList) known = stored_plans ? g_hash_table_get_values(stored_plans) : NULL;
    for (const GList *item = known; item; item = item->next) {
        struct stored_plan *plan = item->data;
        if (plan->foreign && !g_hash_table_contains(metadata, plan->name))
            stored_plan_free(plan);
    }
    GHashTableIter each;
    char *name, *text;
    for (g_hash_table_iter_init(&each, metadata);
         g_hash_table_iter_next(&each, (void **)&name, (void **)&text);) {
        if (!g_str_has_prefix(name, PREFIX))
            continue;
        struct stored_plan *plan = stored_plans ? g_hash_table_lookup(stored_plans, name) : NULL;
        if (!plan) {
            plan = stored_plan_new(g_strdup(name));
            plan->foreign = true;
            timer_start(&plan->timer, engine.recovering ? 0 : engine.settings->store.lease_ms * 1000);
        }
        if (plan->foreign) {
            g_free(plan->text);
            plan->text = g_strdup(text);
        }
    }
}

struct cascade {
    struct task_request *client;
    struct task_request step;
    uint64_t root; /* 0 for a retry by filter */
    struct task_filter filter;
    GArray *plan;       /* struct plan_task */
    unsigned retried;   /* of those */
    GArray *candidates; /* NULL while the tasks that the filter names are listed */
    uint64_t oldest;    /* no candidate is older */
    uint64_t count;
    int64_t made_at;     /* every task of the plan had ended by then, on whichever clock */
    bool resumed;        /* from its stored plan */
    GError *passed_over; /* why the first such task was */
    struct stored_plan *stored;
    struct store_write write;
    struct message settled;
    struct async_work planning;
    int64_t counts_until_us; /* if it is not 0, the plan is only counted, as far as it gets by then */
    bool partial;
};

static void conclude(struct cascade *cascade, const GError *error)
{
    struct task_request *client = cascade->client;
    bool goes_on = error && (cascade->count || cascade->resumed || error->code == ERROR_UNSETTLED);
    if (cascade->stored)
        (goes_on ? stored_plan_postpone : stored_plan_finish)(cascade->stored);
    error = error ?: cascade->counts_until_us ? NULL : cascade->passed_over;
    if (cascade->resumed) {
        /* Nobody waits for a reply. */
    } else if (error && !cascade->count) {
        task_request_reply(client, &(struct task_reply){.error = error});
    } else if (cascade->counts_until_us) {
        task_request_reply(client, &(struct task_reply){.count = cascade->plan->len - cascade->retried,
                                                        .partial = cascade->partial});
    } else if (cascade->root) {
        tasks_get(cascade->root, client);
    } else {
        g_autofree char *stopped =
            error
                ? g_strconcat(error->message, goes_on ? " (the rest will follow by themselves)" : NULL, NULL)
                : NULL;
        task_request_reply(client, &(struct task_reply){.count = cascade->count, .stopped = stopped});
    }
    g_clear_pointer(&cascade->candidates, g_array_unref);
    g_clear_error(&cascade->passed_over);
    g_array_unref(cascade->plan);
    g_free(cascade);
}

static void begin_round(struct cascade *cascade)
{
    if (cascade->counts_until_us) {
        cascade->retried = cascade->plan->len;
        loop_post(&cascade->settled);
    } else {
        local_await_cancellations(&cascade->settled);
    }
}

static GArray *ids_to_retry(const struct cascade *cascade)
{
    GArray *ids = g_array_new(false, false, sizeof(uint64_t));
    for (unsigned i = cascade->retried; i < cascade->plan->len; i++)
        g_array_append_val(ids, g_array_index(cascade->plan, struct plan_task, i).id);
    return ids;
}

static void round_retried(struct task_request *step, const struct task_reply *reply)
{
    struct cascade *cascade = CONTAINER_OF(step, struct cascade, step);
    cascade->count += reply->count;
    cascade->retried = cascade->plan->len;
    g_autoptr(GError) error = reply->error     ? g_error_copy(reply->error)
                              : reply->stopped ? g_error_new_literal(TASKD_ERROR, ERROR_BUSY, reply->stopped)
                                               : NULL;
    if (reply->next || (reply->error && reply->error->code != ERROR_BUSY)) {
        conclude(cascade, error);
        return;
    }
    cascade->passed_over = cascade->passed_over ?: g_steal_pointer(&error);
    begin_round(cascade);
}

static void retry_rest(struct cascade *cascade)
{
    g_autoptr(GArray) ids = ids_to_retry(cascade);
    cascade->step.replied = round_retried;
    bulk_retry(ids, &cascade->step);
}

static void root_retried(struct task_request *step, const struct task_reply *reply)
{
    struct cascade *cascade = CONTAINER_OF(step, struct cascade, step);
    if (reply->error && !reply->count) {
        conclude(cascade, reply->error);
        return;
    }
    cascade->count = cascade->retried = 1;
    retry_rest(cascade);
}

static void plan_stored(struct store_write *write, enum write_result result)
{
    struct cascade *cascade = CONTAINER_OF(write, struct cascade, write);
    engine.async_pending--;
    if (result != WRITE_DONE) {
        g_autoptr(GError) error = write_error(result);
        conclude(cascade, error);
    } else if (cascade->root && !cascade->retried) {
        cascade->step.replied = root_retried;
        tasks_retry(cascade->root, &cascade->step);
    } else {
        retry_rest(cascade);
    }
}

static void make_plan(struct async_work *async)
{
    struct cascade *cascade = CONTAINER_OF(async, struct cascade, planning);
    plan_extend(cascade->plan, cascade->retried, cascade->candidates);
    g_clear_pointer(&cascade->candidates, g_array_unref);
}

static void store_plan(struct async_work *async)
{
    struct cascade *cascade = CONTAINER_OF(async, struct cascade, planning);
    g_autoptr(GError) error = NULL;
    if (cascade->counts_until_us || cascade->retried == cascade->plan->len || !engine_can_write(&error)) {
        conclude(cascade, error);
        return;
    }
    struct stored_plan *stored = cascade->stored =
        cascade->stored ?: stored_plan_new(g_strdup_printf(PREFIX "%" PRIu64, id_take(1)));
    g_autoptr(GArray) ids = ids_to_retry(cascade);
    GString *text = g_string_new(NULL);
    g_string_printf(text, "%" PRId64, MAX(cascade->made_at, clock_wall_ms()));
    plan_write_ids(text, ids);
    g_string_append_printf(text, "%s%s", cascade->client->own_only ? OWN_TASKS : ALL_TASKS,
                           cascade->client->owner ?: "");
    g_free(stored->text);
    stored->text = g_string_free(text, false);
    cascade->write = (struct store_write){.done = plan_stored};
    write_add_metadata(&cascade->write, stored->name, stored->text);
    engine.async_pending++;
    store_write(engine.store, &cascade->write);
}

static bool is_allowed(struct cascade *cascade, const struct record *record)
{
    struct task_request *client = cascade->client;
    return !client->may_retry ||
           client->may_retry(client, record,
                             cascade->passed_over || cascade->candidates ? NULL : &cascade->passed_over);
}

static void add_root(struct cascade *cascade, const struct record *record)
{
    uint64_t slack = (uint64_t)engine.durable_queue->clock_slack_ms << (ID_NODE_BITS + ID_COUNTER_BITS);
    cascade->oldest = MIN(cascade->oldest, record->id - MIN(slack, record->id));
    g_array_append_vals(cascade->plan, &(struct plan_task){record->id, .batch = record->batch}, 1);
}

/* Neighbours in a batch share one copy of `after`. */
static void add_candidate(GArray *candidates, const struct record *record)
{
    GArray *last =
        candidates->len ? g_array_index(candidates, struct plan_task, candidates->len - 1).after : NULL;
    GArray *after = g_array_ref(ids_equal(last, record->after) ? last : record->after);
    g_array_append_vals(candidates, &(struct plan_task){record->id, record->batch, after}, 1);
}

static void clear_candidate(void *candidate)
{
    g_array_unref(((struct plan_task *)candidate)->after);
}

static void page_listed(struct task_request *step, const struct task_reply *reply)
{
    struct cascade *cascade = CONTAINER_OF(step, struct cascade, step);
    if (reply->error) {
        conclude(cascade, reply->error);
        return;
    }
    for (unsigned i = 0; i < reply->records->len; i++) {
        const struct record *record = reply->records->pdata[i];
        cascade->made_at = MAX(cascade->made_at, record->finished_at);
        if (!cascade->candidates && is_allowed(cascade, record))
            add_root(cascade, record);
        else if (cascade->candidates && plan_is_candidate(record) && is_allowed(cascade, record))
            add_candidate(cascade->candidates, record);
    }
    cascade->filter.before = reply->next;
    cascade->partial |=
        reply->next && cascade->counts_until_us && clock_steady_us() >= cascade->counts_until_us;
    if (reply->next && !cascade->partial)
        tasks_list(&cascade->filter, BULK_PAGE, step);
    else if (cascade->candidates)
        engine_async_work_start(&cascade->planning, QUEUE_SLOW);
    else if (cascade->plan->len)
        begin_round(cascade);
    else
        conclude(cascade, NULL);
}

static void list_candidates(struct message *message)
{
    struct cascade *cascade = CONTAINER_OF(message, struct cascade, settled);
    g_autoptr(GError) error = NULL;
    if (!cascade->counts_until_us && !engine_can_write(&error)) {
        conclude(cascade, error);
        return;
    }
    cascade->candidates = g_array_new(false, false, sizeof(struct plan_task));
    g_array_set_clear_func(cascade->candidates, clear_candidate);
    cascade->filter = (struct task_filter){.states = 1U << STATE_CANCELLED, .from = cascade->oldest};
    cascade->step.replied = page_listed;
    cascade->step.may_retry = NULL;
    tasks_list(&cascade->filter, BULK_PAGE, &cascade->step);
}

static struct cascade *cascade_new(struct task_request *client,
                                   void (*replied)(struct task_request *, const struct task_reply *))
{
    struct cascade *cascade = g_new(struct cascade, 1);
    *cascade = (struct cascade){client,
                                {replied, client->owner, .own_only = client->own_only},
                                .plan = g_array_new(false, false, sizeof(struct plan_task)),
                                .oldest = UINT64_MAX,
                                .settled.deliver = list_candidates,
                                .planning = {.work = make_plan, .done = store_plan}};
    return cascade;
}

static bool token_may_retry(struct task_request *request, const struct record *record, GError **error)
{
    const char *const types[] = {record->type, record->then, record->on_failure};
    for (size_t i = 0; request->owner && i < G_N_ELEMENTS(types); i++)
        if (types[i] && !settings_may_submit(engine.settings, request->owner, ROLE_SUBMIT, types[i]))
            return error_set(error, ERROR_FORBIDDEN, "its token may not submit %s", types[i]);
    return true;
}

/* The stored plan lacks the tasks' batches, so the plan in memory is made again as they come by. */
static bool take_if_not_ended_again(struct task_request *step, const struct record *record, GError **error)
{
    struct cascade *cascade = CONTAINER_OF(step, struct cascade, step);
    add_root(cascade, record);
    return record->finished_at <= cascade->made_at ||
           error_set(error, ERROR_CONFLICT, "it has been retried already");
}

static void carry_out(struct timer *timer)
{
    struct stored_plan *plan = CONTAINER_OF(timer, struct stored_plan, timer);
    const char *mark = strchr(plan->text, '/') ?: ALL_TASKS, *token = mark + strlen(ALL_TASKS);
    plan->foreign = false;
    plan->request = (struct task_request){.owner = *token ? g_intern_string(token) : NULL,
                                          .own_only = g_str_has_prefix(mark, OWN_TASKS),
                                          .may_retry = token_may_retry};
    struct cascade *cascade = cascade_new(&plan->request, round_retried);
    char *rest;
    cascade->made_at = g_ascii_strtoll(plan->text, &rest, 10);
    cascade->stored = plan;
    cascade->resumed = true;
    cascade->step.may_retry = take_if_not_ended_again;
    g_autoptr(GArray) ids = plan_read_ids(rest);
    bulk_retry(ids, &cascade->step);
}

static void root_found(struct task_request *step, const struct task_reply *reply)
{
    struct cascade *cascade = CONTAINER_OF(step, struct cascade, step);
    if (reply->error || !is_allowed(cascade, reply->record) ||
        !retry_check_state(reply->record->state, &cascade->passed_over)) {
        conclude(cascade, reply->error);
        return;
    }
    cascade->made_at = reply->record->finished_at;
    add_root(cascade, reply->record);
    begin_round(cascade);
}

static void start_from_task(uint64_t id, int64_t counts_until_us, struct task_request *request)
{
    struct cascade *cascade = cascade_new(request, root_found);
    cascade->counts_until_us = counts_until_us;
    cascade->root = id;
    tasks_get(id, &cascade->step);
}

static void start_from_all(const struct task_filter *filter, int64_t counts_until_us,
                           struct task_request *request)
{
    struct cascade *cascade = cascade_new(request, page_listed);
    cascade->counts_until_us = counts_until_us;
    cascade->filter = *filter;
    cascade->filter.states = bulk_retry_states(filter);
    if (cascade->filter.states)
        tasks_list(&cascade->filter, BULK_PAGE, &cascade->step);
    else
        conclude(cascade, NULL);
}

void tasks_retry_cascade(uint64_t id, struct task_request *request)
{
    start_from_task(id, 0, request);
}

void tasks_retry_all_cascade(const struct task_filter *filter, struct task_request *request)
{
    start_from_all(filter, 0, request);
}

void tasks_count_dependents(uint64_t id, struct task_request *request)
{
    start_from_task(id, search_deadline_us(), request);
}

void tasks_count_all_dependents(const struct task_filter *filter, struct task_request *request)
{
    start_from_all(filter, search_deadline_us(), request);
}
