#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "model/retry.h"

static void interrupt(struct record *record)
{
    struct attempt attempt = {record_next_attempt(record), .outcome = OUTCOME_INTERRUPTED};
    retry_judge(record, &attempt, COSTS_USUAL, 0, &(struct type_settings){.on_interrupt = INTERRUPT_REPEAT});
}

static void store(struct record *record, int number)
{
    g_autofree char *name = g_strdup_printf("%d", number);
    steps_put(&record->steps, step_copy(&(struct step){name, .finished_at = 1}));
}

static void only_interruptions_without_a_new_step_end_a_task(UNUSED void **state)
{
    g_autoptr(stored_record) record = g_new0(struct record, 1);
    for (int number = 0; number < 2 * INTERRUPTIONS_MAX; number++) {
        store(record, number);
        interrupt(record);
    }
    for (int count = 1; count < INTERRUPTIONS_MAX; count++) {
        assert_int_equal(record->state, STATE_QUEUED);
        store(record, 0);
        interrupt(record);
    }
    assert_int_equal(record->state, STATE_FAILED);
}

static void a_resumed_attempt_keeps_its_number_start_and_log_and_adds_its_cpu(UNUSED void **state)
{
    g_autoptr(stored_record) record = g_new0(struct record, 1);
    struct attempt first = {1, OUTCOME_SUSPENDED, .started_at = 5, .log = g_bytes_new("a", 1), .cpu_ms = 2};
    retry_suspend(record, &first, &(struct step){"nap", .kind = STEP_SLEEP});
    assert_int_equal(record_next_attempt(record), 1);
    struct attempt second = {1, OUTCOME_SUCCEEDED, .started_at = 9, .cpu_ms = 3};
    retry_judge(record, &second, COSTS_USUAL, 0, &(struct type_settings){0});
    assert_int_equal(record->attempt_count, 1);
    assert_int_equal(record->attempts->started_at, 5);
    assert_int_equal(record->attempts->cpu_ms, 5);
    assert_non_null(record->attempts->log);
    assert_null(record->suspended_in);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_interruptions_without_a_new_step_end_a_task),
        cmocka_unit_test(a_resumed_attempt_keeps_its_number_start_and_log_and_adds_its_cpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
