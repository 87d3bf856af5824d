/*
 * What callers ask of schedules. Each request first catches up with other nodes, then looks at the unfinished
 * runs that it concerns, and only then reads or edits.
 */
#include "base/error.h"
#include "base/id.h"
#include "schedule/internal.h"
#include "schedule/timing.h"
#include "task/core/queue.h"
#include "task/core/task_type.h"
#include "task/service/service.h"

#define NAME_MAX_BYTES 200
#define NAME_PUNCTUATION "-_.:@"
/* Every daemon holds the payloads in memory. */
#define PAYLOADS_MAX_MB 256

struct operation {
    struct schedule_request *request;
    char *name; /* for a listing, the one before its first */
    enum { SCOPE_NAMED, SCOPE_PAGE, SCOPE_CONFIGURED } scope;
    size_t limit;
    size_t visited;
    unsigned lookups;
    struct message refreshed;

    struct edit edit;
    GBytes *definition; /* as it was sent */
    GBytes *encoded;    /* with the owner that it gets */
    size_t reserved_bytes;
    bool paused;
    bool created;
    int64_t scheduled_for;
    struct task_request *retrier; /* in place of `request` */
    struct run_summary retried;
};

struct run_lookup {
    struct task_request request;
    struct operation *operation;
    char *name;
    uint64_t id;
};

/* Schedules whose first write is under way count too, so that a burst of requests cannot pass a limit. */
static struct {
    size_t count;
    size_t bytes;
} reserved;

static void reserve(struct operation *operation, bool created, size_t bytes)
{
    reserved.count += created - operation->created;
    reserved.bytes += bytes - operation->reserved_bytes;
    operation->created = created;
    operation->reserved_bytes = bytes;
}

static void operation_free(struct operation *operation)
{
    reserve(operation, false, 0);
    g_bytes_unref(operation->encoded);
    g_free(operation->name);
    g_bytes_unref(operation->definition);
    g_free(operation);
}

static bool may_see(const struct operation *operation, const struct definition *definition)
{
    const struct schedule_request *request = operation->request;
    return definition && (!request || !request->own_only || request->owner == definition->owner);
}

static bool not_found(const char *name, GError **error)
{
    return error_set(error, ERROR_NOT_FOUND, "there is no schedule \"%s\"; GET /schedules lists them", name);
}

/* The first test spares a token's listing the decoding of everybody else's schedules. */
static bool describe(const struct operation *operation, struct schedule *schedule,
                     struct schedule_status *status)
{
    return may_see(operation, schedule->configured ?: schedule->made) && schedule_describe(schedule, status);
}

static bool show(struct schedule *schedule, void *context)
{
    struct operation *operation = context;
    struct schedule_request *request = operation->request;
    struct schedule_status status;
    if (!request->show || !describe(operation, schedule, &status))
        return true;
    operation->visited++;
    return request->show(request, &status) && operation->visited < operation->limit;
}

static void each_in_scope(struct operation *operation, bool (*visit)(struct schedule *, void *operation))
{
    if (operation->scope == SCOPE_PAGE)
        schedules_each(operation->name, visit, operation);
    else if (operation->scope == SCOPE_CONFIGURED)
        for (unsigned i = 0; i < schedules.configured->len; i++)
            visit(schedules.configured->pdata[i], operation);
    else if (schedule_find(operation->name))
        visit(schedule_find(operation->name), operation);
}

static void lookup_done(struct operation *operation)
{
    if (--operation->lookups)
        return;
    operation->visited = 0;
    g_autoptr(GError) error = NULL;
    if (operation->edit.prepare) {
        if (engine_can_write(&error))
            schedule_edit(operation->name, &operation->edit);
        else
            operation->edit.done(&operation->edit, NULL, &(struct task_reply){.error = error});
        return;
    }
    each_in_scope(operation, show);
    if (operation->scope == SCOPE_NAMED && !operation->visited)
        not_found(operation->name, &error);
    operation->request->replied(operation->request, &(struct schedule_reply){.error = error});
    operation_free(operation);
}

static void on_run_found(struct task_request *request, const struct task_reply *reply)
{
    g_autofree struct run_lookup *lookup = CONTAINER_OF(request, struct run_lookup, request);
    g_autofree char *name = lookup->name;
    struct schedule *schedule = schedule_find(name);
    if (schedule)
        schedule_see_run(schedule, lookup->id, reply);
    lookup_done(lookup->operation);
}

static bool look_at_run(struct schedule *schedule, void *context)
{
    struct operation *operation = context;
    struct schedule_status status;
    if (!describe(operation, schedule, &status))
        return true;
    const struct run_summary *run = state_unfinished_run(&status.state);
    if (run) {
        struct run_lookup *lookup = g_new(struct run_lookup, 1);
        *lookup =
            (struct run_lookup){{.replied = on_run_found}, operation, g_strdup(schedule->name), run->id};
        operation->lookups++;
        tasks_get(run->id, &lookup->request);
    }
    return ++operation->visited < operation->limit;
}

static void on_refreshed(struct message *message)
{
    struct operation *operation = CONTAINER_OF(message, struct operation, refreshed);
    operation->lookups = 1;
    each_in_scope(operation, look_at_run);
    lookup_done(operation);
}

static void on_edited(struct edit *edit, struct schedule *schedule, const struct task_reply *reply)
{
    struct operation *operation = CONTAINER_OF(edit, struct operation, edit);
    struct schedule_request *request = operation->request;
    if (request && !reply->error)
        show(schedule, operation);
    if (request)
        request->replied(request, &(struct schedule_reply){reply->error, operation->created, reply->record});
    else
        task_request_reply(operation->retrier, reply);
    operation_free(operation);
}

static void start(const char *name, struct operation wanted)
{
    struct operation *operation = g_memdup2(&wanted, sizeof wanted);
    operation->name = g_strdup(name);
    operation->edit.done = on_edited;
    operation->refreshed.deliver = on_refreshed;
    engine.durable_queue->refresh_schedules(&operation->refreshed);
}

void schedules_get(const char *name, struct schedule_request *request)
{
    start(name, (struct operation){.request = request});
}

void schedules_list(const char *after, size_t limit, struct schedule_request *request)
{
    start(after, (struct operation){request, .scope = SCOPE_PAGE, .limit = limit});
}

void schedules_list_configured(struct schedule_request *request)
{
    start(NULL, (struct operation){request, .scope = SCOPE_CONFIGURED});
}

void schedules_each_configured(void (*visit)(const struct schedule_status *, void *context), void *context)
{
    struct schedule_status status;
    for (unsigned i = 0; i < schedules.configured->len; i++)
        if (schedule_describe(schedules.configured->pdata[i], &status))
            visit(&status, context);
}

/* Edits. */

#define OPERATION(edit) CONTAINER_OF(edit, struct operation, edit)

/* NULL, with an error, if the schedule does not exist for the caller. */
static const struct definition *find_definition(struct edit *edit, const struct schedule *schedule,
                                                const struct plan *plan, GError **error)
{
    const struct definition *definition = schedule_definition(schedule, &plan->state);
    if (may_see(OPERATION(edit), definition))
        return definition;
    not_found(schedule->name, error);
    return NULL;
}

static bool check_made(const struct schedule *schedule, const struct plan *plan, GError **error)
{
    return !plan->state.configured ||
           error_set(error, ERROR_CONFLICT,
                     "the schedule %s comes from the configuration; change it there, under taskd.tasks",
                     schedule->name);
}

static bool check_idle(struct plan *plan, const char *name, GError **error)
{
    const struct run_summary *run = state_unfinished_run(&plan->state);
    char id[ID_TEXT_SIZE];
    return !run || error_set(error, ERROR_BUSY,
                             "the run %s of the schedule %s is unfinished; wait for its end, or cancel it",
                             id_format(run->id, id), name);
}

static bool check_name(const char *name, GError **error)
{
    size_t length = strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS NAME_PUNCTUATION);
    return (g_ascii_isalnum(*name) && !name[length] && length <= NAME_MAX_BYTES) ||
           error_set(error, ERROR_INVALID,
                     "a schedule's name has up to %d ASCII letters, digits and any of " NAME_PUNCTUATION
                     ", and begins with a letter or digit; choose another",
                     NAME_MAX_BYTES);
}

static bool check_trigger(const struct definition *wanted, GError **error)
{
    if (!!wanted->expression + !!wanted->fixed_rate_ms + !!wanted->fixed_delay_ms != 1)
        return error_set(error, ERROR_INVALID,
                         "give exactly one of cron, fixed-rate and fixed-delay; an interval must be above 0");
    if (!wanted->expression)
        return !wanted->zone || error_set(error, ERROR_INVALID, "zone is only for cron; leave it out");
    if (g_str_equal(wanted->expression, "-"))
        return error_set(error, ERROR_INVALID,
                         "cron=- is for the configuration; pause or delete the schedule");
    return cron_check(wanted->expression, wanted->zone, error);
}

static bool check_task(const struct definition *wanted, GError **error)
{
    const struct pool *pool = wanted->executor ? pool_find(wanted->executor) : NULL;
    if (wanted->executor && (!pool || pool->retired))
        return error_set(error, ERROR_INVALID, "there is no executor \"%s\"; /actuator/executors lists them",
                         wanted->executor);
    return task_type_find(wanted->type, error);
}

static bool check_room(const struct schedule *schedule, size_t payload_bytes, GError **error)
{
    int limit = engine.settings->limits.schedules;
    if (!schedule->made && schedules.made_count + reserved.count >= (size_t)limit)
        return error_set(
            error, ERROR_FULL,
            "the limit of %d schedule%s has been reached; delete some, or raise taskd.limits.schedules",
            limit, PLURAL(limit));
    size_t former = schedule->made ? g_bytes_get_size(schedule->made->payload) : 0;
    size_t total = schedules.payload_bytes + reserved.bytes - former + payload_bytes;
    return payload_bytes <= former || total <= (size_t)PAYLOADS_MAX_MB << 20 ||
           error_set(error, ERROR_FULL,
                     "the payloads of all schedules would pass %d MB; send a reference to the data instead",
                     PAYLOADS_MAX_MB);
}

/* An admin's edit leaves the schedule with its owner, unless that token could not run it. */
static void keep_owner(struct definition *wanted, const struct definition *present)
{
    struct definition kept = {wanted->type, .owner = present->owner, .restricted = present->restricted};
    if (!wanted->restricted && definition_is_allowed(&kept, NULL)) {
        wanted->owner = kept.owner;
        wanted->restricted = kept.restricted;
    }
}

static bool plan_definition(struct operation *operation, struct schedule *schedule, struct definition *wanted,
                            struct plan *plan, int64_t now, GError **error)
{
    size_t bytes = g_bytes_get_size(wanted->payload);
    if (schedule->made)
        keep_owner(wanted, schedule->made);
    g_autoptr(GBytes) present = schedule->made ? definition_encode(schedule->made) : NULL;
    g_bytes_unref(operation->encoded);
    operation->encoded = definition_encode(wanted);
    if (present && g_bytes_equal(present, operation->encoded))
        return true;
    if (!check_room(schedule, bytes, error))
        return false;
    reserve(operation, !schedule->made, bytes);
    plan->definition = operation->encoded;
    if (schedule->made) {
        timing_follow(&plan->state, wanted, now, engine.durable_queue->clock_slack_ms);
    } else {
        plan->state = (struct schedule_state){.first_id = id_take(1)};
        timing_begin(&plan->state, wanted, now);
    }
    return true;
}

static bool prepare_put(struct edit *edit, struct schedule *schedule, struct plan *plan, int64_t now,
                        GError **error)
{
    struct operation *operation = OPERATION(edit);
    reserve(operation, false, 0);
    if (operation->request->own_only &&
        (plan->state.configured || (schedule->made && !may_see(operation, schedule->made))))
        return error_set(error, ERROR_CONFLICT, "the name %s is taken; choose another", schedule->name);
    if (!check_made(schedule, plan, error))
        return false;
    struct definition *wanted = definition_decode(operation->definition);
    bool planned = plan_definition(operation, schedule, wanted, plan, now, error);
    definition_free(wanted);
    return planned;
}

void schedules_put(const char *name, const struct definition *definition, struct schedule_request *request)
{
    g_autoptr(GError) error = NULL;
    const struct schedule *present = schedule_find(name);
    if (!((present && present->configured) || check_name(name, &error)) ||
        !check_trigger(definition, &error) || !check_task(definition, &error)) {
        request->replied(request, &(struct schedule_reply){.error = error});
        return;
    }
    struct definition owned = *definition;
    owned.owner = request->owner;
    owned.restricted = request->own_only;
    start(name,
          (struct operation){request, .edit.prepare = prepare_put, .definition = definition_encode(&owned)});
}

static bool prepare_delete(struct edit *edit, struct schedule *schedule, struct plan *plan,
                           UNUSED int64_t now, GError **error)
{
    plan->deletes = true;
    return find_definition(edit, schedule, plan, error) && check_made(schedule, plan, error);
}

void schedules_delete(const char *name, struct schedule_request *request)
{
    start(name, (struct operation){request, .edit.prepare = prepare_delete});
}

static bool prepare_pause(struct edit *edit, struct schedule *schedule, struct plan *plan, int64_t now,
                          GError **error)
{
    const struct definition *definition = find_definition(edit, schedule, plan, error);
    bool paused = OPERATION(edit)->paused;
    if (!definition || (!paused && !definition_is_allowed(definition, error)))
        return false;
    if (plan->state.paused != paused) {
        plan->state.paused = paused;
        timing_plan(&plan->state, definition, now);
    }
    return true;
}

void schedules_pause(const char *name, bool paused, struct schedule_request *request)
{
    start(name, (struct operation){request, .edit.prepare = prepare_pause, .paused = paused});
}

static bool prepare_run(struct edit *edit, struct schedule *schedule, struct plan *plan, int64_t now,
                        GError **error)
{
    const struct definition *definition = find_definition(edit, schedule, plan, error);
    plan->scheduled_for = OPERATION(edit)->scheduled_for ?: now;
    return definition && definition_is_allowed(definition, error) && check_idle(plan, schedule->name, error);
}

void schedules_run(const char *name, int64_t scheduled_for, struct schedule_request *request)
{
    start(name, (struct operation){request, .edit.prepare = prepare_run, .scheduled_for = scheduled_for});
}

static bool prepare_retry(struct edit *edit, struct schedule *schedule, struct plan *plan, int64_t now,
                          GError **error)
{
    const struct run_summary *retried = &OPERATION(edit)->retried;
    if (!check_idle(plan, schedule->name, error))
        return false;
    if (!schedule->state)
        return error_set(error, ERROR_CONFLICT, "its schedule has just been deleted; try again");
    struct run_summary *run = state_find_run(&plan->state, retried->id)
                                  ?: state_add_run(&plan->state, retried->id, retried->scheduled_for, true);
    if (run->state == STATE_SUCCEEDED)
        return error_set(error, ERROR_CONFLICT, "the task has just been retried, and has succeeded");
    const struct task *task = table_find(run->id);
    *run = (struct run_summary){run->id, STATE_QUEUED, run->scheduled_for, retried->finished_at,
                                .seen_at = task && !task->durable ? now : 0};
    plan->retried = run->id;
    return true;
}

/* A run that release 0.1 made does not name its schedule, which then had its type's name. */
bool schedules_take_retry(const struct record *record, struct task_request *request)
{
    struct schedule *schedule = schedule_find(record->schedule ?: record->type);
    struct schedule_state state;
    if (!schedule || !schedule->state || !state_decode(schedule->state, &state) ||
        !(state_find_run(&state, record->id) || (record->schedule && record->id > state.first_id)))
        return false;
    start(schedule->name, (struct operation){.edit.prepare = prepare_retry,
                                             .retrier = request,
                                             .retried = {record->id, record->state, record->scheduled_for,
                                                         record->finished_at}});
    return true;
}
