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
#include "task/service/service.h"
#include "task/service/submit.h"

#define LOGGER "taskd.schedule"
/* Timers are steady, so this is how soon a step of the wall clock is noticed at the latest. */
#define CLOCK_CHECK_US (10 * G_TIME_SPAN_SECOND)
#define CLOCK_STEP_MIN_MS 100
/* A time that is less overdue at a start is not missed: another node may be making its run. */
#define MISSED_AFTER_MS 1000
/* A deleted schedule keeps its version this long, against readings that began before. */
#define DELETED_KEPT_US G_TIME_SPAN_MINUTE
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

static GQueue to_step;

static bool step_next(struct stepper *stepper);

void schedule_step_soon(struct schedule *schedule)
{
    static struct stepper stepper = {.step = step_next};
    if (schedule->queued || schedules.phase == SCHEDULES_LOADING || schedules.phase == SCHEDULES_CLOSED)
        return;
    schedule->queued = true;
    g_queue_push_tail(&to_step, schedule);
    stepper_start(&stepper);
}

static bool step_each(struct schedule *schedule, UNUSED void *context)
{
    schedule_step_soon(schedule);
    return true;
}

int64_t schedules_read_clock(void)
{
    static int64_t known_offset_ms;
    int64_t before_us = clock_steady_us(), now = clock_wall_ms();
    int64_t offset_ms = now - before_us / 1000, step_ms = offset_ms - (known_offset_ms ?: offset_ms);
    bool stepped = ABS(step_ms) >= CLOCK_STEP_MIN_MS;
    /* This thread may have been kept waiting between the two readings. */
    if (stepped && clock_steady_us() - before_us > CLOCK_STEP_MIN_MS * 1000 / 4)
        return schedules_read_clock();
    if (stepped || !known_offset_ms)
        known_offset_ms = offset_ms;
    if (stepped) {
        schedules.clock_steps_ms += step_ms;
        schedules_each(NULL, step_each, NULL);
    }
    return now;
}

static void check_clock(struct timer *timer)
{
    schedules_read_clock();
    if (schedules.made_count || schedules.configured->len)
        timer_start(timer, CLOCK_CHECK_US);
}

static struct timer clock_check = {.fire = check_clock};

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
        minute_ends_us = clock_steady_us() + G_TIME_SPAN_MINUTE;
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
    schedule->retry_at_us = clock_steady_us() + (G_TIME_SPAN_SECOND << doublings);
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
    schedule_step_soon(schedule);
}

static void conclude(struct proposal *proposal, bool stored, const struct task_reply *reply)
{
    struct schedule *schedule = proposal->schedule;
    struct edit *edit = proposal->edit;
    bool conflicts = !stored && reply->error->code == ERROR_CONFLICT;
    schedule->busy = false;
    schedule->written_us = clock_steady_us();
    if (stored && proposal->stored.version > schedule->version)
        schedule_adopt(schedule, &proposal->stored, proposal->clock_steps_ms);
    if (!stored && !edit && schedule->version <= proposal->stored.replaces)
        note_failure(schedule, reply->error);
    if (conflicts && edit && edit->conflicted_at != proposal->stored.replaces + 1)
        edit->conflicted_at = proposal->stored.replaces + 1;
    else if (edit)
        finish_edit(schedule, reply);
    if (conflicts)
        refresh(schedule);
    schedule_step_soon(schedule);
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
        schedules.clock_steps_ms,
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

/* Keeps what schedule_current_state has found, so that it is worked out for one instant only. */
static void keep_current_state(struct schedule *schedule, struct schedule_state *state, int64_t now)
{
    bool must_store = schedule_current_state(schedule, state, now);
    schedule->clock_steps_ms = schedules.clock_steps_ms;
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

/* False if the kept state lacks the run that has ended, so the schedule must first be read again. */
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

/* A run that is made during the last drain waits for the next start, so it is made only if that start would
 * skip it. */
static bool follows_clock(const struct definition *definition)
{
    if (schedules.phase == SCHEDULES_RUNNING)
        return true;
    struct record run = describe_run(definition);
    return definition->missed == MISSED_SKIP && !engine.stopped && !is_memory_only(&run);
}

/* Whether the clock has changed the plan. `next_us` gets when it may next. */
static bool plan_by_clock(struct schedule *schedule, struct plan *plan, int64_t now, int64_t *next_us)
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
    int64_t now = schedules_read_clock(), next_us = INT64_MAX;
    struct plan plan = {0};
    timer_stop(&schedule->timer);
    if (schedule->busy)
        return;
    bool is_first = schedule->resuming && schedule->asserting;
    keep_current_state(schedule, &plan.state, now);
    const struct run_summary *run = state_unfinished_run(&plan.state);
    int64_t watch_us = schedule_watch_run(schedule, run, is_first);
    bool backs_off = schedule->retry_at_us > clock_steady_us();

    if (!drop_stored_end(schedule, &plan.state)) {
        refresh(schedule);
    } else if (schedule->edits.length) {
        take_edit(schedule, &plan, now);
    } else if (backs_off) {
        next_us = schedule->retry_at_us;
    } else if (schedule->unstored || plan_by_clock(schedule, &plan, now, &next_us)) {
        propose(schedule, &plan, NULL, now);
    } else if (!schedule->state && !schedule->queued) {
        next_us = schedule->version ? schedule->written_us + DELETED_KEPT_US : 0;
        if (next_us <= clock_steady_us()) {
            schedule_free(schedule);
            return;
        }
    }
    next_us = MIN(next_us, watch_us);
    int64_t confirm_at = schedule->busy || schedule->queued ? 0 : run_confirmation_due_at(run);
    if (confirm_at)
        next_us = MIN(next_us, clock_steady_us() + (confirm_at - now) * 1000);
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
    struct schedule *schedule = schedule_find_or_add(name);
    g_queue_push_tail(&schedule->edits, edit);
    schedule_step_soon(schedule);
}

void schedules_stop(void)
{
    schedules_read_clock();
    schedules.phase = SCHEDULES_STOPPING;
}

static bool stop_timer(struct schedule *schedule, UNUSED void *context)
{
    timer_stop(&schedule->timer);
    return true;
}

void schedules_close(void)
{
    schedules.phase = SCHEDULES_CLOSED;
    g_queue_clear(&to_step);
    timer_stop(&clock_check);
    if (schedules.by_name)
        schedules_each(NULL, stop_timer, NULL);
}
