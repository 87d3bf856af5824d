/* What an attempt's end means for its task. No I/O. */
#pragma once

#include "config/settings.h"
#include "model/record.h"

#define INTERRUPTIONS_MAX 10

/* Beyond its outcome, what decides whether an attempt is repeated. */
enum attempt_cost {
    COSTS_USUAL,   /* an attempt; an interruption only under `on-interrupt: fail` */
    COSTS_ALL,     /* the handler gave up */
    COSTS_NOTHING, /* a graceful stop, which does not count as one of the interruptions */
};

/*
 * Adds the attempt to the record, taking over what it owns, and sets the state: a final one, SCHEDULED for a
 * retry or QUEUED for a repeat. Returns the delay before the next attempt, which for a retry is at least
 * `least_delay_ms`.
 */
int64_t retry_judge(struct record *record, const struct attempt *attempt, enum attempt_cost cost,
                    int64_t least_delay_ms, const struct type_settings *type);
/* The same for an attempt that waits in `step`, which costs nothing. The state is WAITING. */
void retry_suspend(struct record *record, const struct attempt *attempt, const struct step *step);
