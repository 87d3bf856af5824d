/* The pure rules: what an attempt's end means, what follows from it, and the words for a wait. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "model/follow_up.h"
#include "model/retry.h"
#include "model/wait_reason.h"

#define NOW 1000000

static struct record *new_record(void)
{
    return record_copy(&(struct record){.type = "mail", .executor = "io", .priority = 3, .context = "a=b\n"});
}

static struct type_settings with_attempts(int count)
{
    return (struct type_settings){.retry = {count, .delay_ms = 1000, .multiplier = 2, .max_delay_ms = 5000}};
}

static int64_t judge(struct record *record, enum outcome outcome, enum attempt_cost cost, int64_t least_ms,
                     const struct type_settings *type)
{
    struct attempt attempt = {record_next_attempt(record), outcome, .finished_at = NOW};
    attempt.error = outcome == OUTCOME_SUCCEEDED ? NULL : g_strdup("no");
    return retry_judge(record, &attempt, cost, least_ms, type);
}

static void each_outcome_leads_to_its_state(void **state UNUSED)
{
    static const struct {
        enum outcome outcome;
        enum attempt_cost cost;
        enum on_interrupt on_interrupt;
        enum task_state with_one_attempt, with_two;
    } cases[] = {
        {OUTCOME_SUCCEEDED, COSTS_USUAL, INTERRUPT_REPEAT, STATE_SUCCEEDED, STATE_SUCCEEDED},
        {OUTCOME_CANCELLED, COSTS_USUAL, INTERRUPT_REPEAT, STATE_CANCELLED, STATE_CANCELLED},
        {OUTCOME_FAILED, COSTS_USUAL, INTERRUPT_REPEAT, STATE_FAILED, STATE_SCHEDULED},
        {OUTCOME_FAILED, COSTS_ALL, INTERRUPT_REPEAT, STATE_FAILED, STATE_FAILED},
        {OUTCOME_TIMED_OUT, COSTS_USUAL, INTERRUPT_REPEAT, STATE_TIMED_OUT, STATE_SCHEDULED},
        {OUTCOME_INTERRUPTED, COSTS_USUAL, INTERRUPT_REPEAT, STATE_QUEUED, STATE_QUEUED},
        {OUTCOME_INTERRUPTED, COSTS_USUAL, INTERRUPT_FAIL, STATE_FAILED, STATE_SCHEDULED},
        {OUTCOME_INTERRUPTED, COSTS_NOTHING, INTERRUPT_FAIL, STATE_FAILED, STATE_SCHEDULED},
    };
    for (size_t i = 0; i < 2 * G_N_ELEMENTS(cases); i++) {
        g_autoptr(stored_record) record = new_record();
        struct type_settings type = with_attempts(1 + (int)(i % 2));
        type.on_interrupt = cases[i / 2].on_interrupt;
        judge(record, cases[i / 2].outcome, cases[i / 2].cost, 0, &type);
        assert_int_equal(record->state, i % 2 ? cases[i / 2].with_two : cases[i / 2].with_one_attempt);
        assert_int_equal(record->finished_at, state_is_final(record->state) ? NOW : 0);
        assert_int_equal(record->error != NULL, record->state > STATE_SUCCEEDED);
    }
}

static void delays_grow_to_their_cap_unless_the_handler_asks_for_more(void **state UNUSED)
{
    static const int64_t bounds[][2] = {{1000, 1250}, {2000, 2500}, {4000, 5000}, {4000, 5000}};
    g_autoptr(stored_record) record = new_record();
    struct type_settings type = with_attempts(9);
    for (size_t i = 0; i < G_N_ELEMENTS(bounds); i++) {
        int64_t delay_ms = judge(record, OUTCOME_FAILED, COSTS_USUAL, 1, &type);
        assert_in_range(delay_ms, bounds[i][0], bounds[i][1]);
        assert_int_equal(record->due_at, NOW + delay_ms);
    }
    assert_int_equal(judge(record, OUTCOME_FAILED, COSTS_USUAL, 60000, &type), 60000);
}

static void only_interruptions_by_accident_add_up(void **state UNUSED)
{
    g_autoptr(stored_record) record = new_record();
    struct type_settings type = with_attempts(1);
    for (int i = 1; i < 2 * INTERRUPTIONS_MAX; i++) {
        judge(record, OUTCOME_INTERRUPTED, i % 2 ? COSTS_NOTHING : COSTS_USUAL, 0, &type);
        assert_int_equal(record->state, STATE_QUEUED);
    }
    judge(record, OUTCOME_INTERRUPTED, COSTS_USUAL, 0, &type);
    assert_string_equal(record->error, "given up after 10 interruptions, the last because no");
}

static void a_final_state_has_its_follow_up(void **state UNUSED)
{
    static const char *const expected[STATE_COUNT] = {
        [STATE_SUCCEEDED] = "own", [STATE_FAILED] = "alert", [STATE_TIMED_OUT] = "alert"};
    const struct type_settings type = {.handler = "mail", .then = "archive", .on_failure = "alert"};
    g_autoptr(stored_record) cause = new_record();
    cause->then = "own";
    cause->result = g_bytes_new_static("sent", 4);
    for (cause->state = 0; cause->state < STATE_COUNT; cause->state++) {
        g_autoptr(stored_record) follow_up = follow_up_of_outcome(cause, &type);
        assert_string_equal(follow_up ? follow_up->type : "", expected[cause->state] ?: "");
        if (!follow_up)
            continue;
        assert_int_equal(follow_up->priority, 3);
        assert_string_equal(follow_up->context, "a=b\n");
        assert_int_equal(g_bytes_equal(follow_up->payload, cause->result), cause->state == STATE_SUCCEEDED);
    }
    assert_null(follow_up_of_rejection(cause, NULL));
}

/* A pause reads the same whether the task is queued or waits for room. */
static void each_wait_has_words_of_its_own(void **state UNUSED)
{
    g_autoptr(GHashTable) texts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (enum wait_cause cause = 0; cause <= WAIT_STARTING; cause++)
        assert_int_equal(g_hash_table_add(texts, wait_reason_text(&(struct wait_reason){
                                                     cause, 1, NOW, "mail", {5, 60000}})),
                         cause != WAIT_PAUSED_ROOM);
    assert_true(g_hash_table_contains(texts, "type mail is at its rate limit of 5 in 1m"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_outcome_leads_to_its_state),
        cmocka_unit_test(delays_grow_to_their_cap_unless_the_handler_asks_for_more),
        cmocka_unit_test(only_interruptions_by_accident_add_up),
        cmocka_unit_test(a_final_state_has_its_follow_up),
        cmocka_unit_test(each_wait_has_words_of_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
