/*
 * When a schedule's runs are due. These are pure functions of its definition, its state and the time.
 *
 * A cron follows the wall clock. An interval counts from the last run or, before the first, from `begun_at`
 * and the initial delay. Only a new schedule, a time that has come, or one missed while taskd was down gives
 * a `next_at` that is not in the future: an edit never does.
 */
#pragma once

#include "schedule/state.h"

/* For a new schedule. */
void timing_begin(struct schedule_state *state, const struct definition *definition, int64_t now);
/* Goes on with the first time after now: after a pause, or when the schedule comes back. */
void timing_plan(struct schedule_state *state, const struct definition *definition, int64_t now);
/* Plans again if the keys have changed, or the clock has gone back by more than `slack_ms`. */
void timing_follow(struct schedule_state *state, const struct definition *definition, int64_t now,
                   int64_t slack_ms);
/* Plans again if a cron's times have moved although its keys have not, as with another local zone. */
void timing_follow_zone(struct schedule_state *state, const struct definition *definition, int64_t now);
/* The wall clock has stepped by this much, which intervals and initial delays ignore. `definition` may be
 * NULL. */
void timing_shift(struct schedule_state *state, const struct definition *definition, int64_t step_ms);

/* These two are for a `next_at` that has come, and move it on. The first gives the time to run for. */
int64_t timing_take_due(struct schedule_state *state, const struct definition *definition, int64_t now);
void timing_skip_due(struct schedule_state *state, const struct definition *definition, int64_t now);
/* A run has been added or retried, or has ended. */
void timing_follow_runs(struct schedule_state *state, const struct definition *definition);

/* The schedule's first time after `instant`, which may be long past; 0 if there is none. */
int64_t timing_following(const struct schedule_state *state, const struct definition *definition,
                         int64_t instant);
