#include "schedule/timing.h"

/* Counting the times that a cron has missed takes a step for each. */
#define TICKS_COUNTED_MAX 20000

static int64_t interval(const struct definition *definition)
{
    return definition->fixed_rate_ms ?: definition->fixed_delay_ms;
}

static int64_t cron_after(const struct definition *definition, int64_t instant)
{
    int64_t next = definition->cron ? cron_next(definition->cron, instant) : 0;
    return MAX(next, 0);
}

static int64_t first_at(const struct schedule_state *state)
{
    return state->tick_at ? 0 : state->begun_at + state->initial_delay_ms;
}

/* When an interval's next run is due if no time is left out. */
static int64_t interval_due(const struct schedule_state *state, const struct definition *definition)
{
    int64_t last = definition->fixed_delay_ms ? state->ended_at ?: state->tick_at : state->tick_at;
    return last ? MAX(last + interval(definition), first_at(state)) : first_at(state);
}

static bool awaits_end(struct schedule_state *state, const struct definition *definition)
{
    return definition->fixed_delay_ms && state_unfinished_run(state);
}

int64_t timing_following(const struct schedule_state *state, const struct definition *definition,
                         int64_t instant)
{
    int64_t step = interval(definition);
    if (!step)
        return cron_after(definition, instant);
    int64_t past = (instant - interval_due(state, definition)) % step;
    return instant - past + (past < 0 ? 0 : step);
}

static void plan_cron(struct schedule_state *state, const struct definition *definition, int64_t from)
{
    state->planned_at =
        state->tick_at && cron_after(definition, from) == state->tick_at ? state->tick_at : from;
    state->next_at = cron_after(definition, state->planned_at);
}

void timing_plan(struct schedule_state *state, const struct definition *definition, int64_t now)
{
    state->trigger = definition->trigger;
    state->initial_delay_ms = definition->initial_delay_ms;
    if (state->paused || awaits_end(state, definition))
        state->next_at = 0;
    else if (definition->expression)
        plan_cron(state, definition, MAX(now, first_at(state)));
    else
        state->next_at = MAX(interval_due(state, definition), timing_following(state, definition, now));
}

void timing_begin(struct schedule_state *state, const struct definition *definition, int64_t now)
{
    state->begun_at = now;
    timing_plan(state, definition, now);
    if (state->next_at && !definition->expression)
        state->next_at = first_at(state);
}

/* Release 0.1 stored `next_at` only before the first run. */
static void follow_release_0_1(struct schedule_state *state, const struct definition *definition)
{
    state->initial_delay_ms = definition->initial_delay_ms;
    if (state->next_at) {
        state->planned_at = state->next_at - 1;
        state->begun_at = definition->expression ? 0 : state->next_at - definition->initial_delay_ms;
    } else if (definition->expression) {
        plan_cron(state, definition, state->tick_at);
    } else if (!awaits_end(state, definition)) {
        state->next_at = interval_due(state, definition);
    }
}

void timing_follow(struct schedule_state *state, const struct definition *definition, int64_t now,
                   int64_t slack_ms)
{
    if (state->initial_delay_ms == FROM_RELEASE_0_1)
        follow_release_0_1(state, definition);
    /* A former cron's last time lies ahead if the clock has gone back since. */
    if (!definition->expression && state->trigger != definition->trigger)
        state->tick_at = MIN(state->tick_at, now);
    /* A step that came while taskd was down shows only if it went back past the last run. */
    int64_t latest =
        definition->expression ? state->begun_at : MAX(state->begun_at, MAX(state->tick_at, state->ended_at));
    if (latest - now > slack_ms)
        timing_shift(state, definition, now - latest);
    bool went_back = definition->expression && state->planned_at - MAX(now, first_at(state)) > slack_ms;
    if (went_back || state->trigger != definition->trigger ||
        (!state->tick_at && state->initial_delay_ms != definition->initial_delay_ms))
        timing_plan(state, definition, now);
}

void timing_follow_zone(struct schedule_state *state, const struct definition *definition, int64_t now)
{
    if (definition->cron && !state->paused && cron_after(definition, state->planned_at) != state->next_at)
        timing_plan(state, definition, now);
}

void timing_shift(struct schedule_state *state, const struct definition *definition, int64_t step_ms)
{
    int64_t *instants[] = {&state->begun_at, &state->ended_at, &state->tick_at, &state->next_at};
    size_t count = definition && definition->expression ? 2 : G_N_ELEMENTS(instants);
    for (size_t i = 0; i < count; i++)
        *instants[i] += *instants[i] ? step_ms : 0;
}

/* The last time from `next_at` on that has come. Those before it count as skipped. */
static int64_t latest_due(struct schedule_state *state, const struct definition *definition, int64_t now)
{
    int64_t latest = state->next_at, passed = 0;
    if (definition->fixed_rate_ms) {
        passed = (now - latest) / definition->fixed_rate_ms;
        latest += passed * definition->fixed_rate_ms;
    }
    for (int64_t next; (next = cron_after(definition, latest)) && next <= now; latest = next) {
        if (++passed != TICKS_COUNTED_MAX)
            continue;
        int64_t back_ms = 1000;
        while (!(next = cron_after(definition, now - back_ms)) || next > now)
            back_ms *= 2;
    }
    state->skipped += (uint64_t)passed;
    return latest;
}

static void move_past(struct schedule_state *state, const struct definition *definition, int64_t time)
{
    state->planned_at = time;
    state->next_at = definition->expression ? cron_after(definition, time) : time + interval(definition);
}

int64_t timing_take_due(struct schedule_state *state, const struct definition *definition, int64_t now)
{
    state->tick_at = latest_due(state, definition, now);
    move_past(state, definition, state->tick_at);
    return state->tick_at;
}

void timing_skip_due(struct schedule_state *state, const struct definition *definition, int64_t now)
{
    move_past(state, definition, definition->fixed_delay_ms ? now : latest_due(state, definition, now));
    state->skipped++;
}

void timing_follow_runs(struct schedule_state *state, const struct definition *definition)
{
    if (definition->fixed_delay_ms)
        state->next_at = state->paused || awaits_end(state, definition) ? 0 : interval_due(state, definition);
}
