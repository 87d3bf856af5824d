/* How a schedule stands: its stored state, with the configuration, the clock and its unfinished run. */
#include "base/clock.h"
#include "base/error.h"
#include "schedule/internal.h"
#include "schedule/timing.h"
#include "task/core/queue.h"
#include "task/query/lookup.h"
#include "task/service/service.h"

/* The node that ends a run stores its summary. Others ask the store only about runs that last this long. */
#define WATCH_AFTER_US G_TIME_SPAN_SECOND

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

/* How often a node confirms that it has a memory-only run. */
static int64_t confirm_every_ms(void)
{
    return engine.settings->store.lease_ms / 3;
}

int64_t run_confirmation_due_at(const struct run_summary *run)
{
    const struct task *task =
        run && run->seen_at && !engine.durable_queue->has_one_clock ? table_find(run->id) : NULL;
    return task && task->stage != STAGE_FINAL ? run->seen_at + confirm_every_ms() : 0;
}

bool schedule_current_state(const struct schedule *schedule, struct schedule_state *state, int64_t now)
{
    if (schedule->state)
        state_decode(schedule->state, state);
    else
        memset(state, 0, sizeof *state);
    bool was_configured = state->configured, stepped = schedule->clock_steps_ms != schedules.clock_steps_ms;
    const struct definition *definition = schedule->configured ?: schedule->made;
    if (stepped && (definition || !state->configured || schedule->left))
        timing_shift(state, definition, schedules.clock_steps_ms - schedule->clock_steps_ms);
    follow_configuration(schedule, state, now);
    definition = schedule_definition(schedule, state);

    bool ended = apply_end(schedule->end, state, now);
    struct run_summary *run = state_unfinished_run(state);
    bool confirms = run_confirmation_due_at(run) && ABS(now - run->seen_at) >= confirm_every_ms();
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
    schedule_current_state(schedule, &status->state, schedules_read_clock());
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
    schedule_step_soon(schedule);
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
        note_record(schedule_find_or_add(record->schedule), record);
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
    int64_t now = schedules_read_clock();
    schedule_current_state(schedule, &state, now);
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
    schedule_step_soon(schedule);
}

int64_t schedule_watch_run(struct schedule *schedule, const struct run_summary *run, bool at_once)
{
    follow_run(schedule, run ? run->id : 0);
    if (at_once)
        schedule->watch_at_us = 0;
    if (!schedule->run_id || schedule->watching || engine.stopped)
        return INT64_MAX;
    if (schedule->watch_at_us > clock_steady_us())
        return schedule->watch_at_us;
    schedule->watching = true;
    schedule->watch = (struct task_request){on_watched, .wait_ms = WAIT_FOREVER};
    tasks_get(schedule->run_id, &schedule->watch);
    return INT64_MAX;
}
