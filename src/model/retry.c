#include "model/retry.h"

#include <math.h>

/* Jitter only lengthens a delay, so that `retry.delay` is a promise; at the cap it can only shorten it. */
#define JITTER 0.25

static int64_t back_off_ms(uint32_t failures, const struct retry_settings *settings)
{
    double max_ms = (double)MAX(settings->max_delay_ms, 0);
    double delay =
        settings->delay_ms ? (double)settings->delay_ms * pow(settings->multiplier, failures - 1) : 0;
    double longest = MIN(delay * (1 + JITTER), max_ms);
    double shortest = MAX(longest / (1 + JITTER), MIN((double)settings->delay_ms, max_ms));
    return llround(g_random_double_range(MIN(shortest, longest), longest));
}

int64_t retry_judge(struct record *record, const struct attempt *attempt, enum attempt_cost cost,
                    int64_t least_delay_ms, const struct type_settings *type)
{
    static const enum task_state final_states[] = {[OUTCOME_SUCCEEDED] = STATE_SUCCEEDED,
                                                   [OUTCOME_FAILED] = STATE_FAILED,
                                                   [OUTCOME_TIMED_OUT] = STATE_TIMED_OUT,
                                                   [OUTCOME_CANCELLED] = STATE_CANCELLED,
                                                   [OUTCOME_INTERRUPTED] = STATE_FAILED};
    g_autofree char *error = NULL;
    record_add_attempt(record, attempt);
    g_clear_pointer(&record->error, g_free);
    record_clear_suspension(record);
    record->state = STATE_QUEUED;
    record->due_at = 0;

    bool interrupted = attempt->outcome == OUTCOME_INTERRUPTED;
    if (interrupted && type->on_interrupt == INTERRUPT_REPEAT) {
        /* The limit is for a task that gets nowhere. */
        if (steps_count(record->steps) > record->interrupted_steps)
            record->interruptions = 0;
        record->interrupted_steps = (uint32_t)steps_count(record->steps);
        if (cost == COSTS_NOTHING || ++record->interruptions < INTERRUPTIONS_MAX)
            return 0;
        error = g_strdup_printf("given up after %d interruptions, the last because %s", INTERRUPTIONS_MAX,
                                attempt->error ?: "its process ended");
    } else if (attempt->outcome != OUTCOME_SUCCEEDED && attempt->outcome != OUTCOME_CANCELLED &&
               ++record->attempts_used < (uint32_t)type->retry.max_attempts && cost != COSTS_ALL) {
        int64_t delay_ms = back_off_ms(record->attempts_used, &type->retry);
        delay_ms = MAX(delay_ms, least_delay_ms);
        record->state = STATE_SCHEDULED;
        record->due_at = attempt->finished_at + delay_ms;
        return delay_ms;
    } else if (interrupted) {
        error = g_strconcat("interrupted, and not repeated (on-interrupt: fail): ", attempt->error, NULL);
    }
    record_end(record, final_states[attempt->outcome], error ?: attempt->error, attempt->finished_at);
    record->holds_key = record->key && type->key_on_failure == KEY_HOLD &&
                        (record->state == STATE_FAILED || record->state == STATE_TIMED_OUT);
    return 0;
}

void retry_suspend(struct record *record, const struct attempt *attempt, const struct step *step)
{
    record_add_attempt(record, attempt);
    g_clear_pointer(&record->error, g_free);
    g_free(record->suspended_in);
    record->suspended_in = g_strdup(step->name);
    record->suspended_kind = step->kind;
    record->suspended_batch = step->batch;
    record->state = STATE_WAITING;
    record->due_at = step->deadline;
}
