/*
 * Runs the schedules. Each has a version in the store, and every change replaces that version with the next:
 * a run is stored in the same commit as the state that names it, so neither a crash nor another node can
 * double it. A write that conflicts has lost to another node, whose version then arrives through
 * `schedules_follow`.
 *
 * Whatever happens to a schedule only queues it for `step`, which looks at how things stand and makes at most
 * one write. So an edit has the same effect whether a start, a reload or a request brings it in.
 */
#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "base/log.h"
#include "schedule/internal.h"
#include "schedule/timing.h"
#include "task/core/queue.h"
#include "task/core/task_type.h"
#include "task/query/lookup.h"
#include "task/service/service.h"
#include "task/service/submit.h"

#define LOGGER "taskd.schedule"
#define SECOND_US INT64_C(1000000)
/* Timers are steady, so this is how soon a step of the wall clock is noticed at the latest. */
#define CLOCK_CHECK_US (10 * SECOND_US)
#define CLOCK_STEP_MIN_MS 100
/* The node that ends a run stores its summary. Others ask the store only about runs that last this long. */
#define WATCH_AFTER_US SECOND_US
/* A time that is less overdue at a start is not missed: another node may be making its run. */
#define MISSED_AFTER_MS 1000
/* A deleted schedule keeps its version this long, against readings that began before. */
#define DELETED_KEPT_US (60 * SECOND_US)
#define RETRY_DOUBLINGS_MAX 5
#define WARNINGS_PER_MINUTE 20

/* A write under way. */
struct proposal {
    struct schedule *schedule;
    struct stored_schedule stored;
    struct edit *edit;
    int64_t clock_steps_ms;
    bool retries;
    struct store_write write;
    struct task_request request;
};

static GTree *schedules; /* by name */
static GPtrArray *configured;
static size_t made_count, payload_bytes;
static GQueue to_step;
static enum { LOADING, RUNNING, STOPPING, CLOSED } phase;
static int64_t clock_steps_ms; /* their sum since the start */

static bool step_next(struct stepper *stepper);

static void step_soon(struct schedule *schedule)
{
    static struct stepper stepper = {.step = step_next};
    if (schedule->queued || phase == LOADING || phase == CLOSED)
        return;
    schedule->queued = true;
    g_queue_push_tail(&to_step, schedule);
    stepper_start(&stepper);
}

static bool step_each(struct schedule *schedule, UNUSED void *context)
{
    step_soon(schedule);
    return true;
}

/* The wall clock, once any step that it has made is known. */
static int64_t read_clock(void)
{
    static int64_t known_offset_ms;
    int64_t before_us = clock_steady_us(), now = clock_wall_ms();
    int64_t offset_ms = now - before_us / 1000, step_ms = offset_ms - (known_offset_ms ?: offset_ms);
    bool stepped = ABS(step_ms) >= CLOCK_STEP_MIN_MS;
    /* This thread may have been kept waiting between the two readings. */
    if (stepped && clock_steady_us() - before_us > CLOCK_STEP_MIN_MS * 1000 / 4)
        return read_clock();
    if (stepped || !known_offset_ms)
        known_offset_ms = offset_ms;
    if (stepped) {
        clock_steps_ms += step_ms;
        schedules_each(NULL, step_each, NULL);
    }
    return now;
}

static void check_clock(struct timer *timer)
{
    read_clock();
    if (made_count || configured->len)
        timer_start(timer, CLOCK_CHECK_US);
}

static struct timer clock_check = {.fire = check_clock};

/* The table. */

static void on_timer(struct timer *timer)
{
    step_soon(CONTAINER_OF(timer, struct schedule, timer));
}

static void on_refreshed(struct message *message)
{
    struct schedule *schedule = CONTAINER_OF(message, struct schedule, refreshed);
    schedule->busy = false;
    step_soon(schedule);
}

struct schedule *schedule_find(const char *name)
{
    return g_tree_lookup(schedules, name);
}

static struct schedule *schedule_get(const char *name)
{
    struct schedule *schedule = schedule_find(name);
    if (schedule)
        return schedule;
    schedule = g_new(struct schedule, 1);
    *schedule = (struct schedule){g_strdup(name), .timer.fire = on_timer, .refreshed.deliver = on_refreshed};
    g_tree_insert(schedules, schedule->name, schedule);
    return schedule;
}

static void schedule_free(struct schedule *schedule)
{
    g_tree_remove(schedules, schedule->name);
    g_free(schedule->name);
    g_free(schedule->problem);
    g_free(schedule);
}

void schedules_each(const char *after, bool (*visit)(struct schedule *, void *context), void *context)
{
    GTreeNode *node = after ? g_tree_upper_bound(schedules, after) : g_tree_node_first(schedules);
    while (node && visit(g_tree_node_value(node), context))
        node = g_tree_node_next(node);
}

const GPtrArray *schedules_configured(void)
{
    return configured;
}

size_t schedules_count_made(void)
{
    return made_count;
}

size_t schedules_payload_bytes(void)
{
    return payload_bytes;
}

static void set_made(struct schedule *schedule, struct definition *made)
{
    made_count += (made != NULL) - (schedule->made != NULL);
    payload_bytes -= schedule->made ? g_bytes_get_size(schedule->made->payload) : 0;
    payload_bytes += made ? g_bytes_get_size(made->payload) : 0;
    definition_free(schedule->made);
    schedule->made = made;
}

/* Takes a version from the store. False, with nothing changed, if its bytes are damaged. */
static bool adopt(struct schedule *schedule, const struct stored_schedule *stored, int64_t steps_ms)
{
    struct schedule_state state;
    struct definition *made = NULL;
    if ((stored->state && !state_decode(stored->state, &state)) ||
        (stored->definition && !(made = definition_decode(stored->definition))))
        return false;
    if (made || !stored->state)
        set_made(schedule, made);
    g_bytes_unref(schedule->state);
    schedule->state = stored->state ? g_bytes_ref(stored->state) : NULL;
    schedule->version = stored->version;
    schedule->clock_steps_ms = steps_ms;
    schedule->unstored = false;
    schedule->failures = 0;
    schedule->retry_at_us = 0;
    g_clear_pointer(&schedule->problem, g_free);
    if (!stored->state)
        schedule->written_us = clock_steady_us();
    step_soon(schedule);
    return true;
}

/* How a schedule stands. */

const struct definition *schedule_definition(const struct schedule *schedule,
                                             const struct schedule_state *state)
{
    return schedule->configured ?: state->configured ? NULL : schedule->made;
}

bool definition_is_allowed(const struct definition *definition, GError **error)
{
    if (!definition->restricted ||
        settings_may_submit(engine.settings, definition->owner, ROLE_APP, definition->type))
        return true;
    return error_set(error, ERROR_CONFLICT,
                     "its token %s is gone, or may no longer schedule %s; restore that token, or set the "
                     "schedule again as an admin",
                     definition->owner, definition->type);
}

static void follow_configuration(const struct schedule *schedule, struct schedule_state *state, int64_t now)
{
    if (schedule->configured ? state->configured : !state->configured || !schedule->left)
        return;
    state->configured = schedule->configured;
    const struct definition *definition = schedule_definition(schedule, state);
    if (schedule->made)
        state_forget_finished_runs(state);
    if (!schedule->state)
        timing_begin(state, definition, now);
    /* Otherwise a node that lacks it has switched it off while this one was running it. */
    else if (definition && (schedule->arrived || schedule->left))
        timing_plan(state, definition, now);
}

static bool apply_end(const struct run_end *end, struct schedule_state *state, int64_t now)
{
    struct run_summary *run = state_unfinished_run(state);
    if (!end || !run || run->id != end->run.id || run->finished_at == end->run.finished_at)
        return false;
    *run = (struct run_summary){run->id,
                                end->run.state,
                                run->scheduled_for,
                                end->run.finished_at,
                                end->run.duration_ms,
                                .error = end->run.error};
    state->ended_at = MIN(run->finished_at, now);
    if (run->state == STATE_SUCCEEDED)
        state->last_success_at = run->finished_at;
    else if (run->state != STATE_CANCELLED)
        state->last_failure_at = run->finished_at;
    return true;
}

static bool is_own_run(const struct run_summary *run)
{
    const struct task *task = table_find(run->id);
    return task && task->stage != STAGE_FINAL;
}

/* How often its node confirms a memory-only run, which no other node can look up. */
static int64_t confirm_every_ms(void)
{
    return engine.settings->store.lease_ms / 3;
}

static bool needs_confirming(const struct run_summary *run)
{
    return run && run->seen_at && !engine.durable_queue->has_one_clock && is_own_run(run);
}

/*
 * Gives the state with all that this daemon knows and the store may not. Returns whether to store it: what
 * follows only from this node's keys or clock waits for the next write, or nodes that differ would never
 * rest.
 */
static bool conform(const struct schedule *schedule, struct schedule_state *state, int64_t now)
{
    if (schedule->state)
        state_decode(schedule->state, state);
    else
        memset(state, 0, sizeof *state);
    bool was_configured = state->configured, stepped = schedule->clock_steps_ms != clock_steps_ms;
    const struct definition *definition = schedule->configured ?: schedule->made;
    if (stepped && (definition || !state->configured || schedule->left))
        timing_shift(state, definition, clock_steps_ms - schedule->clock_steps_ms);
    follow_configuration(schedule, state, now);
    definition = schedule_definition(schedule, state);

    bool ended = apply_end(schedule->end, state, now);
    struct run_summary *run = state_unfinished_run(state);
    bool confirms = needs_confirming(run) && ABS(now - run->seen_at) >= confirm_every_ms();
    if (confirms)
        run->seen_at = now;
    if (definition && ended)
        timing_follow_runs(state, definition);
    if (definition)
        timing_follow(state, definition, now, engine.durable_queue->clock_slack_ms);
    if (definition && schedule->asserting)
        timing_follow_zone(state, definition, now);
    if (definition && schedule->asserting && !definition_is_allowed(definition, NULL)) {
        state->paused = true;
        timing_plan(state, definition, now);
    }
    return ended || confirms || schedule->asserting || was_configured != state->configured ||
           (stepped && engine.durable_queue->has_one_clock);
}

bool schedule_describe(struct schedule *schedule, struct schedule_status *status)
{
    conform(schedule, &status->state, read_clock());
    struct run_summary *run = state_unfinished_run(&status->state);
    bool was_seen = run && run->id == schedule->run_id;
    if (was_seen)
        run->state = schedule->run_state;
    status->name = schedule->name;
    status->definition = schedule_definition(schedule, &status->state);
    status->reason = was_seen ? schedule->run_reason : NULL;
    status->problem = schedule->problem;
    if (!status->definition)
        return false;
    if (status->definition->expression && !status->definition->cron)
        status->problem = "this machine does not know its zone; install tzdata, and restart taskd";
    if (!definition_is_allowed(status->definition, NULL))
        status->problem = "its token is gone, or may no longer schedule its type";
    return true;
}

/* The unfinished run. */

static void note_end(struct schedule *schedule, uint64_t id, enum task_state state, int64_t at,
                     int64_t duration_ms, const char *error)
{
    const char *cut = error;
    if (error)
        g_utf8_validate_len(error, strnlen(error, RUN_ERROR_BYTES), &cut);
    struct run_end *end = g_malloc0(sizeof *end + (size_t)(cut - error) + 1);
    end->run = (struct run_summary){id, state, .finished_at = at, .duration_ms = duration_ms};
    if (error)
        end->run.error = memcpy(end->error, error, (size_t)(cut - error));
    g_free(schedule->end);
    schedule->end = end;
    step_soon(schedule);
}

static void note_record(struct schedule *schedule, const struct record *record)
{
    const struct attempt *last = record->attempt_count ? &record->attempts[record->attempt_count - 1] : NULL;
    bool timed = last && last->started_at && last->finished_at;
    note_end(schedule, record->id, record->state, record->finished_at,
             timed ? MAX(last->finished_at - last->started_at, 1) : 0, record->error);
}

void schedules_observe(struct task *task, UNUSED enum stage from)
{
    const struct record *record = task->stage == STAGE_FINAL ? task->record : NULL;
    if (record && record->schedule)
        note_record(schedule_get(record->schedule), record);
}

static void follow_run(struct schedule *schedule, uint64_t id)
{
    if (schedule->run_id == id)
        return;
    task_request_abandon(&schedule->watch);
    g_clear_pointer(&schedule->run_reason, g_free);
    schedule->watching = false;
    schedule->run_id = id;
    schedule->run_state = STATE_QUEUED;
    schedule->watch_at_us = clock_steady_us() + WATCH_AFTER_US;
}

static bool is_elsewhere(const struct run_summary *run, int64_t now)
{
    return run->seen_at && !engine.durable_queue->has_one_clock &&
           ABS(now - run->seen_at) < engine.settings->store.lease_ms;
}

void schedule_see_run(struct schedule *schedule, uint64_t id, const struct task_reply *reply)
{
    struct schedule_state state;
    int64_t now = read_clock();
    conform(schedule, &state, now);
    const struct run_summary *run = state_unfinished_run(&state);
    const struct record *record = reply->record;
    if (!run || run->id != id || (!record && reply->error->code != ERROR_NOT_FOUND))
        return;
    if (record && state_is_final(record->state)) {
        note_record(schedule, record);
    } else if (!record && !is_elsewhere(run, now)) {
        note_end(schedule, id, STATE_FAILED, now, 0,
                 run->seen_at ? "it was kept in memory only, and taskd stopped before its end was stored"
                              : "its record has been erased or pruned, so how it ended is not known");
    } else {
        follow_run(schedule, id);
        schedule->run_state = record ? record->state : STATE_RUNNING;
        g_free(schedule->run_reason);
        schedule->run_reason = record ? g_strdup(record->reason) : NULL;
    }
}

static void on_watched(struct task_request *request, const struct task_reply *reply)
{
    struct schedule *schedule = CONTAINER_OF(request, struct schedule, watch);
    schedule->watching = false;
    schedule->watch_at_us = clock_steady_us() + WATCH_AFTER_US;
    schedule_see_run(schedule, schedule->run_id, reply);
    step_soon(schedule);
}

/* Returns when to come again, or INT64_MAX. */
static int64_t watch_run(struct schedule *schedule)
{
    if (!schedule->run_id || schedule->watching || engine.stopped)
        return INT64_MAX;
    if (schedule->watch_at_us > clock_steady_us())
        return schedule->watch_at_us;
    schedule->watching = true;
    schedule->watch = (struct task_request){on_watched, .wait_ms = WAIT_FOREVER};
    tasks_get(schedule->run_id, &schedule->watch);
    return INT64_MAX;
}

/* Writing. */

static void refresh(struct schedule *schedule)
{
    schedule->busy = true;
    engine.durable_queue->refresh_schedules(&schedule->refreshed);
}

static void warn_held_up(const struct schedule *schedule)
{
    static int64_t minute_ends_us;
    static unsigned warnings;
    if (clock_steady_us() > minute_ends_us) {
        minute_ends_us = clock_steady_us() + 60 * SECOND_US;
        warnings = 0;
    }
    if (++warnings <= WARNINGS_PER_MINUTE)
        log_warn("the schedule %s is held up: %s%s", schedule->name, schedule->problem,
                 warnings == WARNINGS_PER_MINUTE ? " (others are not logged for a minute)" : "");
}

static void note_failure(struct schedule *schedule, const GError *error)
{
    /* A type that has gone is seldom back in a moment. */
    int doublings = error->code == ERROR_NOT_FOUND ? schedule->failures : 0;
    schedule->retry_at_us = clock_steady_us() + (SECOND_US << doublings);
    if (error->code == ERROR_CONFLICT)
        return;
    g_free(schedule->problem);
    schedule->problem = g_strdup(error->message);
    if (!schedule->failures)
        warn_held_up(schedule);
    schedule->failures = MIN(schedule->failures + 1, RETRY_DOUBLINGS_MAX);
}

static void finish_edit(struct schedule *schedule, const struct task_reply *reply)
{
    struct edit *edit = g_queue_pop_head(&schedule->edits);
    edit->done(edit, schedule, reply);
    step_soon(schedule);
}

static void conclude(struct proposal *proposal, bool stored, const struct task_reply *reply)
{
    struct schedule *schedule = proposal->schedule;
    struct edit *edit = proposal->edit;
    bool conflicts = !stored && reply->error->code == ERROR_CONFLICT;
    schedule->busy = false;
    schedule->written_us = clock_steady_us();
    if (stored && proposal->stored.version > schedule->version)
        adopt(schedule, &proposal->stored, proposal->clock_steps_ms);
    if (!stored && !edit && schedule->version <= proposal->stored.replaces)
        note_failure(schedule, reply->error);
    if (conflicts && edit && edit->conflicted_at != proposal->stored.replaces + 1)
        edit->conflicted_at = proposal->stored.replaces + 1;
    else if (edit)
        finish_edit(schedule, reply);
    if (conflicts)
        refresh(schedule);
    step_soon(schedule);
    g_bytes_unref(proposal->stored.definition);
    g_bytes_unref(proposal->stored.state);
    g_free(proposal);
    engine.async_pending--;
}

static void on_written(struct store_write *write, enum write_result result)
{
    g_autoptr(GError) error =
        result == WRITE_DONE ? NULL
        : result == WRITE_CONFLICT
            ? g_error_new(TASKD_ERROR, ERROR_CONFLICT, "another node has just changed it; try again")
            : write_error(result);
    conclude(CONTAINER_OF(write, struct proposal, write), !error, &(struct task_reply){.error = error});
}

static void on_task_written(struct task_request *request, const struct task_reply *reply)
{
    struct proposal *proposal = CONTAINER_OF(request, struct proposal, request);
    conclude(proposal, proposal->retries ? reply->count : !reply->error, reply);
}

/* The pool that was asked for may have left the configuration since, and the type's timeout have shrunk. */
static struct record describe_run(const struct definition *definition)
{
    const struct pool *pool = definition->executor ? pool_find(definition->executor) : NULL;
    int64_t limit_ms =
        definition->restricted ? settings_type(engine.settings, definition->type)->timeout_ms : 0;
    return (struct record){
        .type = definition->type,
        .executor = pool && !pool->retired ? pool->name : NULL,
        .priority = definition->priority,
        .timeout_ms = limit_ms ? MIN(definition->timeout_ms, limit_ms) : definition->timeout_ms,
        .key = definition->key,
        .group = definition->group,
        .payload = definition->payload,
    };
}

static bool is_memory_only(const struct record *run)
{
    const struct task_type *type = task_type_get(run->type);
    const struct pool *pool = pool_find(run->executor ?: task_type_executor(type));
    return pool && !pool->settings.durable && type->known;
}

static void propose(struct schedule *schedule, struct plan *plan, struct edit *edit, int64_t now)
{
    const struct definition *definition = schedule_definition(schedule, &plan->state);
    struct submission submission = {0};
    uint64_t id = id_take(1);
    if (plan->scheduled_for) {
        submission.record = describe_run(definition);
        state_add_run(&plan->state, id, plan->scheduled_for, false)->seen_at =
            is_memory_only(&submission.record) ? now : 0;
    }
    if (definition && (plan->scheduled_for || plan->retried))
        timing_follow_runs(&plan->state, definition);

    struct proposal *proposal = g_new(struct proposal, 1);
    *proposal = (struct proposal){
        schedule,
        {schedule->name, MAX(id, schedule->version + 1), schedule->state ? schedule->version : 0,
         plan->definition ? g_bytes_ref(plan->definition) : NULL,
         plan->deletes ? NULL : state_encode(&plan->state)},
        edit,
        clock_steps_ms,
        plan->retried,
        .write = {on_written, .must_persist = !edit},
        .request = {on_task_written, definition ? definition->owner : NULL},
    };
    struct change *change = write_add(&proposal->write, CHANGE_SCHEDULE);
    change->schedule = &proposal->stored;
    schedule->busy = true;
    engine.async_pending++;
    if (plan->scheduled_for) {
        char instant[INSTANT_TEXT_SIZE];
        g_autofree char *context =
            g_strconcat("scheduled-for=", instant_format(plan->scheduled_for, instant), "\n", NULL);
        submission.record.context = context;
        submission.record.schedule = schedule->name;
        submission.record.scheduled_for = plan->scheduled_for;
        submit_claimed(&submission, id, change, &proposal->request);
    } else if (plan->retried) {
        retry_claimed(plan->retried, change, &proposal->request);
    } else {
        store_write(engine.store, &proposal->write);
    }
}

/* Stepping. */

static bool differs_from_kept(const struct schedule *schedule, const struct schedule_state *state)
{
    g_autoptr(GBytes) encoded = state_encode(state);
    return !schedule->state || !g_bytes_equal(encoded, schedule->state);
}

/* Keeps what `conform` has found, so that it is worked out for one instant only. */
static void settle(struct schedule *schedule, struct schedule_state *state, int64_t now)
{
    bool must_store = conform(schedule, state, now);
    schedule->clock_steps_ms = clock_steps_ms;
    if (!schedule->state) {
        schedule->unstored = schedule->configured;
        return;
    }
    GBytes *encoded = state_encode(state);
    if (g_bytes_equal(encoded, schedule->state)) {
        g_bytes_unref(encoded);
    } else {
        schedule->unstored |= must_store;
        g_bytes_unref(schedule->state);
        schedule->state = encoded;
        state_decode(encoded, state);
    }
    if (!schedule->unstored)
        schedule->asserting = schedule->arrived = schedule->left = false;
}

/* False if the run is one that this node has yet to hear of. */
static bool drop_stored_end(struct schedule *schedule, struct schedule_state *state)
{
    if (!schedule->end || schedule->unstored)
        return true;
    const struct run_summary *run = state_find_run(state, schedule->end->run.id);
    if (!schedule->end->refreshed && (!run || run->finished_at != schedule->end->run.finished_at)) {
        schedule->end->refreshed = true;
        return false;
    }
    g_clear_pointer(&schedule->end, g_free);
    return true;
}

static void take_edit(struct schedule *schedule, struct plan *plan, int64_t now)
{
    struct edit *edit = g_queue_peek_head(&schedule->edits);
    g_autoptr(GError) error = NULL;
    if (edit->prepare(edit, schedule, plan, now, &error) &&
        (plan->deletes || plan->definition || plan->scheduled_for || plan->retried || schedule->unstored ||
         differs_from_kept(schedule, &plan->state)) &&
        engine_can_write(&error))
        propose(schedule, plan, edit, now);
    else
        finish_edit(schedule, &(struct task_reply){.error = error});
}

/* In the last drain a run only waits for the next start, which is of use if that start would skip its time.
 */
static bool follows_clock(const struct definition *definition)
{
    if (phase == RUNNING)
        return true;
    struct record run = describe_run(definition);
    return definition->missed == MISSED_SKIP && !engine.stopped && !is_memory_only(&run);
}

/* Whether the clock has changed the plan. `next_us` gets when it may next. */
static bool take_time(struct schedule *schedule, struct plan *plan, int64_t now, int64_t *next_us)
{
    struct schedule_state *state = &plan->state;
    const struct definition *definition = schedule_definition(schedule, state);
    if (!definition || !follows_clock(definition) || !definition_is_allowed(definition, NULL) ||
        (definition->expression && !definition->cron))
        return false;
    if (!state->next_at || state->next_at > now) {
        schedule->resuming &= !state->next_at && !state->paused;
        *next_us = state->next_at ? clock_steady_us() + (state->next_at - now) * 1000 : INT64_MAX;
        return false;
    }
    bool missed = schedule->resuming && now - state->next_at > MISSED_AFTER_MS;
    bool skips = missed ? definition->missed == MISSED_SKIP : schedule->run_id != 0;
    /* A missed run waits for the end of the one before. */
    if (!skips && schedule->run_id)
        return false;
    schedule->resuming = false;
    if (skips)
        timing_skip_due(state, definition, now);
    else
        plan->scheduled_for = timing_take_due(state, definition, now);
    return true;
}

static void step(struct schedule *schedule)
{
    int64_t now = read_clock(), next_us = INT64_MAX;
    struct plan plan = {0};
    timer_stop(&schedule->timer);
    if (schedule->busy)
        return;
    bool is_first = schedule->resuming && schedule->asserting;
    settle(schedule, &plan.state, now);
    const struct run_summary *run = state_unfinished_run(&plan.state);
    follow_run(schedule, run ? run->id : 0);
    if (is_first)
        schedule->watch_at_us = 0;
    int64_t watch_us = watch_run(schedule);
    bool rests = schedule->retry_at_us > clock_steady_us();

    if (!drop_stored_end(schedule, &plan.state)) {
        refresh(schedule);
    } else if (schedule->edits.length) {
        take_edit(schedule, &plan, now);
    } else if (rests) {
        next_us = schedule->retry_at_us;
    } else if (schedule->unstored || take_time(schedule, &plan, now, &next_us)) {
        propose(schedule, &plan, NULL, now);
    } else if (!schedule->state && !schedule->queued) {
        next_us = schedule->version ? schedule->written_us + DELETED_KEPT_US : 0;
        if (next_us <= clock_steady_us()) {
            schedule_free(schedule);
            return;
        }
    }
    next_us = MIN(next_us, watch_us);
    if (!schedule->busy && !schedule->queued && needs_confirming(run))
        next_us = MIN(next_us, clock_steady_us() + (run->seen_at + confirm_every_ms() - now) * 1000);
    if (next_us != INT64_MAX)
        timer_start(&schedule->timer, next_us - clock_steady_us());
    if (!clock_check.source)
        timer_start(&clock_check, CLOCK_CHECK_US);
}

static bool step_next(UNUSED struct stepper *stepper)
{
    struct schedule *schedule = g_queue_pop_head(&to_step);
    if (schedule) {
        schedule->queued = false;
        step(schedule);
    }
    return schedule;
}

void schedule_edit(const char *name, struct edit *edit)
{
    struct schedule *schedule = schedule_get(name);
    g_queue_push_tail(&schedule->edits, edit);
    step_soon(schedule);
}

/* The wiring. */

bool schedules_load(const GPtrArray *stored, GError **error)
{
    schedules = g_tree_new((GCompareFunc)strcmp);
    configured = g_ptr_array_new();
    for (unsigned i = 0; i < stored->len; i++) {
        const struct stored_schedule *row = stored->pdata[i];
        struct schedule *schedule = schedule_get(row->name);
        schedule->asserting = schedule->left = schedule->resuming = true;
        if (!adopt(schedule, row, 0))
            return error_set(
                error, ERROR_UNAVAILABLE,
                "the stored schedule %s is damaged, or from a newer taskd; restore a backup, or upgrade",
                row->name);
    }
    return true;
}

static bool is_unchanged_since(const struct schedule *schedule, int64_t asked_us)
{
    return !schedule->busy && schedule->written_us < asked_us;
}

static bool drop_unseen(struct schedule *schedule, void *asked_us)
{
    if (!schedule->seen && schedule->state && is_unchanged_since(schedule, *(int64_t *)asked_us))
        adopt(schedule, &(struct stored_schedule){.version = schedule->version}, clock_steps_ms);
    schedule->seen = false;
    return true;
}

void schedules_follow(const GPtrArray *stored, bool whole, int64_t asked_us)
{
    read_clock();
    for (unsigned i = 0; i < stored->len; i++) {
        const struct stored_schedule *row = stored->pdata[i];
        struct schedule *schedule = schedule_get(row->name);
        schedule->seen = whole;
        bool is_news = row->version > schedule->version ||
                       (row->version < schedule->version && is_unchanged_since(schedule, asked_us));
        if (is_news && !adopt(schedule, row, clock_steps_ms))
            log_warn("the stored schedule %s is damaged, or from a newer taskd, so this node leaves it alone",
                     row->name);
    }
    if (whole)
        schedules_each(NULL, drop_unseen, &asked_us);
}

static bool check_owner(struct schedule *schedule, UNUSED void *context)
{
    if (schedule->made && !definition_is_allowed(schedule->made, NULL))
        schedule->asserting = true;
    if (schedule->asserting || (schedule->made && !schedule->timer.source))
        step_soon(schedule);
    return true;
}

static void configure_type(const struct type_settings *type)
{
    struct schedule *schedule = schedule_get(type->name);
    if (schedule->made && !schedule->configured)
        log_warn("the schedule %s of the configuration hides the one of that name that was made at run time",
                 type->name);
    schedule->arrived |= !schedule->configured;
    schedule->asserting = true;
    schedule->left = false;
    schedule->retry_at_us = 0;
    definition_free(schedule->configured);
    schedule->configured = definition_of_type(type);
    g_ptr_array_add(configured, schedule);
}

void schedules_configure(void)
{
    const struct settings *settings = engine.settings;
    for (unsigned i = 0; i < configured->len; i++) {
        struct schedule *schedule = configured->pdata[i];
        if (!type_is_scheduled(settings_type(settings, schedule->name))) {
            g_clear_pointer(&schedule->configured, definition_free);
            schedule->asserting = schedule->left = true;
        }
    }
    g_ptr_array_set_size(configured, 0);
    for (unsigned i = 0; i < settings->types->len; i++)
        if (type_is_scheduled(settings->types->pdata[i]))
            configure_type(settings->types->pdata[i]);
    phase = MAX(phase, RUNNING);
    schedules_each(NULL, check_owner, NULL);
}

void schedules_stop(void)
{
    read_clock();
    phase = STOPPING;
}

static bool stop_timer(struct schedule *schedule, UNUSED void *context)
{
    timer_stop(&schedule->timer);
    return true;
}

void schedules_close(void)
{
    phase = CLOSED;
    g_queue_clear(&to_step);
    timer_stop(&clock_check);
    if (schedules)
        schedules_each(NULL, stop_timer, NULL);
}
