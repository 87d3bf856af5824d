/*
 * When a schedule's ticks fall. Cron runs on the wall clock and intervals on the steady one; a "time" is
 * milliseconds on the schedule's own.
 */
#pragma once

#include "config/settings.h"

/* Differs between settings whose ticks differ. Never 0. It is stored, so its recipe must not change. */
uint64_t trigger_fingerprint(const struct schedule_settings *settings);

int64_t trigger_now(const struct schedule_settings *settings);
int64_t trigger_to_wall(const struct schedule_settings *settings, int64_t time);
/* An interval's time comes out no later than `latest`, since the wall clock may have gone back. */
int64_t trigger_from_wall(const struct schedule_settings *settings, int64_t wall_ms, int64_t latest);

/* -1 if the calendar ends first. */
int64_t trigger_following(const struct schedule_settings *settings, int64_t time);
/* The last tick from `first` on that is not after `now`. `passed` gets how many came before it. */
int64_t trigger_latest_due(const struct schedule_settings *settings, int64_t first, int64_t now,
                           uint64_t *passed);
