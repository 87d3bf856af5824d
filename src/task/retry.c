#include "task/retry.h"

#include <math.h>

/* Jitter only lengthens a delay, so that `retry.delay` is a promise; at the cap it can only shorten it. */
#define JITTER 0.25

static int64_t back_off_ms(uint32_t failures, const struct retry_settings *settings)
{
    double most = (double)MAX(settings->max_delay_ms, 0);
    double delay =
        settings->delay_ms ? (double)settings->delay_ms * pow(settings->multiplier, failures - 1) : 0;
    double longest = MIN(delay * (1 + JITTER), most);
    double shortest = MAX(longest / (1 + JITTER), MIN((double)settings->delay_ms, most));
    return llround(g_random_double_range(MIN(shortest, longest), longest));
}

static void finish(struct record *record, enum task_state state, const struct attempt *attempt, char *error)
{
    record->state = state;
    record->finished_at = attempt->finished_at;
    record->error = error;
}

int64_t retry_judge(struct record *record, const struct attempt *attempt, enum attempt_cost cost,
                    int64_t least_delay_ms, const struct type_settings *type)
{
    const struct retry_settings *settings = &type->retry;
    record_add_attempt(record, attempt);
    g_clear_pointer(&record->error, g_free);
    record->state = STATE_QUEUED;
    record->due_at = 0;

    if (attempt->outcome == OUTCOME_SUCCEEDED) {
        finish(record, STATE_SUCCEEDED, attempt, NULL);
    } else if (attempt->outcome == OUTCOME_CANCELLED) {
        finish(record, STATE_CANCELLED, attempt, g_strdup(attempt->error));
    } else if (attempt->outcome == OUTCOME_INTERRUPTED && type->on_interrupt == INTERRUPT_REPEAT) {
        if (cost != COSTS_NOTHING && ++record->interruptions >= MOST_INTERRUPTIONS)
            finish(record, STATE_FAILED, attempt,
                   g_strdup_printf("given up after %d interruptions, the last because %s", MOST_INTERRUPTIONS,
                                   attempt->error ?: "its process ended"));
    } else if (++record->attempts_used >= (uint32_t)settings->max_attempts || cost == COSTS_ALL) {
        finish(record, attempt->outcome == OUTCOME_TIMED_OUT ? STATE_TIMED_OUT : STATE_FAILED, attempt,
               g_strconcat(attempt->outcome == OUTCOME_INTERRUPTED
                               ? "interrupted, and not repeated (on-interrupt: fail): "
                               : "",
                           attempt->error, NULL));
    } else {
        int64_t delay_ms = back_off_ms(record->attempts_used, settings);
        delay_ms = MAX(delay_ms, least_delay_ms);
        record->state = STATE_SCHEDULED;
        record->due_at = attempt->finished_at + delay_ms;
        return delay_ms;
    }
    return 0;
}
