/* Admission, policies and run states. */
#include "executor_rig.h"

static void core_then_queue_then_max_then_reject_even_when_commits_come_later(void **state UNUSED)
{
    rig_open(POOL(2, 4, 2));
    for (int i = 1; i <= 7; i++)
        assert_int_equal(reserve(i), i < 7 ? VERDICT_ADMITTED : VERDICT_REJECTED);
    assert_pool(4, 0, 0);
    assert_int_equal(stats().queue_remaining, 0);
    assert_int_equal(place(5), JOB_RESERVED);
    for (int i = 1; i <= 6; i++)
        executor_commit(rig.executor, job(i));

    assert_string_equal(started(2)->worker.name, "task-2");
    assert_string_equal(started(5)->worker.name, "task-3");
    started(6);
    assert_pool(4, 4, 2);
    assert_int_equal(stats().rejected, 1);
    finish(6);
    assert_string_equal(started(3)->worker.name, "task-4");
    assert_int_equal(place(4), JOB_QUEUED);
    assert_int_equal(stats().completed, 1);
    rig_close();
    assert_int_equal(rig.begun, 6);
    assert_int_equal(rig.threads_ended, 4);
}

static void a_release_gives_back_the_thread_or_the_place(void **state UNUSED)
{
    rig_open(POOL(1, 1, 1));
    for (int i = 1; i <= 2; i++)
        assert_int_equal(reserve(i), VERDICT_ADMITTED);
    for (int i = 1; i <= 2; i++)
        executor_release(rig.executor, job(i), NULL);
    assert_int_equal(place(1), JOB_ABSENT);
    admit(3, 4);
    assert_int_equal(execute(5), VERDICT_REJECTED);
    rig_close();
    assert_int_equal(rig.begun, 2);
}

static void hand_off_counts_an_idle_worker_as_its_only_room(void **state UNUSED)
{
    rig_open(POOL(0, 1, 0));
    for (int i = 1; i < 100; i++) {
        admit(i, i);
        assert_pool(1, 1, 0);
        assert_int_equal(execute(0), VERDICT_REJECTED);
        finish(i);
    }
    rig_close();
}

static void a_reserved_hand_off_keeps_its_worker_past_keep_alive(void **state UNUSED)
{
    rig_open(POOL(0, 2, 0));
    admit(1, 2);
    finish(1);
    finish(2);
    assert_int_equal(reserve(3), VERDICT_ADMITTED);
    rig.options.keep_alive_ms = 0;
    resize(0, 2, 0);
    EVENTUALLY(rig.threads_ended == 1);
    executor_commit(rig.executor, job(3));
    assert_string_not_equal(started(3)->worker.name, "task-3");
    rig_close();
}

static void discard_oldest_spares_jobs_about_to_start_and_can_be_undone(void **state UNUSED)
{
    rig_open(POOL(1, 1, 2, .policy = POLICY_DISCARD_OLDEST, .prestart = true));
    executor_cork(rig.executor);
    admit(1, 3);
    struct job *victim;
    assert_int_equal(executor_reserve(rig.executor, job(4), &victim), VERDICT_EVICTS);
    assert_ptr_equal(victim, job(2));
    assert_int_equal(place(2), JOB_ABSENT);
    executor_release(rig.executor, job(4), victim);
    finish(1);
    started(2);
    rig_close();
}

static void caller_runs_outside_the_pool_up_to_max_size_at_once(void **state UNUSED)
{
    rig_open(POOL(1, 1, 0, .policy = POLICY_CALLER_RUNS));
    admit(1, 1);
    assert_int_equal(execute(2), VERDICT_CALLER_RUNS);
    assert_true(started(2)->worker.outside);
    assert_int_equal(execute(3), VERDICT_REJECTED);
    assert_pool(1, 1, 0);
    assert_int_equal(stats().outside, 1);
    finish(2);
    EVENTUALLY(rig.threads_ended == 1);
    assert_int_equal(stats().completed, 0);
    executor_pause(rig.executor, true);
    assert_int_equal(execute(3), VERDICT_REJECTED);
    assert_int_equal(stats().rejected, 3);
    rig_close();
}

static void a_pause_holds_back_a_job_that_was_promised_a_thread(void **state UNUSED)
{
    rig_open(POOL(1, 1, 5));
    assert_int_equal(reserve(1), VERDICT_ADMITTED);
    executor_pause(rig.executor, true);
    admit(2, 2);
    executor_commit(rig.executor, job(1));
    assert_pool(1, 0, 2);
    executor_pause(rig.executor, false);
    started(1);
    assert_int_equal(place(2), JOB_QUEUED);
    rig_close();
}

static void uncorking_starts_every_job_that_has_a_worker(void **state UNUSED)
{
    rig_open(POOL(4, 4, INT32_MAX, .prestart = true));
    executor_cork(rig.executor);
    admit(1, 5);
    assert_pool(4, 4, 1);
    executor_uncork(rig.executor);
    for (int i = 1; i <= 4; i++)
        started(i);
    rig_close();
}

static void jobs_keep_their_order_in_an_unbounded_queue(void **state UNUSED)
{
    rig_open(POOL(1, 1, INT32_MAX));
    job(2)->priority = -1;
    job(4)->priority = 1;
    admit(1, 6);
    finish(1);
    finish(4);
    finish(3);
    admit(7, 8);
    for (int number = 5; number <= 8; number++)
        finish(number);
    started(2);
    admit(9, 10);
    assert_pool(1, 1, 2);
    rig_close();
}

static void growing_adds_workers_only_for_queued_jobs(void **state UNUSED)
{
    rig_open(POOL(1, 5, INT32_MAX));
    admit(1, 3);
    assert_int_equal(stats().room, 2);
    assert_int_equal(executor_grow(rig.executor, 9), 2);
    started(3);
    admit(4, 9);
    assert_int_equal(executor_grow(rig.executor, 9), 2);
    assert_pool(5, 5, 4);
    assert_int_equal(stats().room, 0);
    rig_close();
}

static void shutdown_runs_what_was_accepted_or_reserved(void **state UNUSED)
{
    rig_open(POOL(1, 1, 1, .policy = POLICY_DEFER));
    admit(1, 2);
    assert_int_equal(execute(3), VERDICT_DEFERRED);
    assert_int_equal(reserve(4), VERDICT_DEFERRED);
    executor_shutdown(rig.executor);
    assert_int_equal(execute(5), VERDICT_SHUT_DOWN);
    assert_false(executor_enqueue(rig.executor, job(5)));
    for (int i = 1; i <= 3; i++)
        finish(i);
    assert_string_equal(executor_state_name(stats().state), "SHUTDOWN");
    executor_commit(rig.executor, job(4));
    finish(4);
    EVENTUALLY(stats().state == EXECUTOR_TERMINATED);
    assert_string_equal(executor_state_name(stats().state), "TERMINATED");
    rig_close();
}

static bool is_third(struct job *candidate)
{
    return candidate == job(3);
}

static void waiting_jobs_are_handed_back_in_order(void **state UNUSED)
{
    rig_open(POOL(1, 1, 2));
    for (int i = 1; i <= 5; i++)
        assert_true(executor_enqueue(rig.executor, job(i)));
    g_autoptr(GPtrArray) removed = executor_remove_if(rig.executor, is_third);
    assert_int_equal(removed->len, 1);
    assert_int_equal(place(4), JOB_DEFERRED);

    g_autoptr(GPtrArray) rest = executor_remove_if(rig.executor, NULL);
    const struct job *expected[] = {job(2), job(4), job(5)};
    assert_int_equal(rest->len, 3);
    assert_memory_equal(rest->pdata, expected, sizeof expected);
    rig_close();
    assert_int_equal(rig.begun, 1);
}

static void a_parent_lends_its_place_and_gets_it_back_before_queued_jobs(void **state UNUSED)
{
    rig_open(POOL(1, INT32_MAX, INT32_MAX));
    rig.probes[1].rejoins = true;
    admit(1, 3);
    executor_expedite(rig.executor, job(3));
    executor_step_aside(rig.executor, started(1)->running_on);
    started(3);
    assert_pool(1, 1, 1);
    assert_int_equal(stats().aside, 1);

    /* Paused, so that job 2 cannot start before the parent has asked. */
    executor_pause(rig.executor, true);
    executor_shutdown(rig.executor);
    sem_post(&rig.probes[1].go);
    finish(3);
    EVENTUALLY(rig.probes[1].rejoined);
    executor_pause(rig.executor, false);
    assert_pool(1, 1, 1);
    assert_int_equal(stats().largest_active, 1);
    rig_close();
}

static void past_the_thread_limit_only_an_awaited_job_gets_a_thread(void **state UNUSED)
{
    executor_limit_threads(1);
    rig_open(POOL(4, 4, 9));
    rig.probes[1].rejoins = true;
    admit(1, 3);
    executor_step_aside(rig.executor, started(1)->running_on);
    assert_pool(0, 0, 2);
    executor_expedite(rig.executor, job(3));
    finish(3);
    assert_pool(0, 0, 1);
    rig_close();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(core_then_queue_then_max_then_reject_even_when_commits_come_later),
        cmocka_unit_test(a_release_gives_back_the_thread_or_the_place),
        cmocka_unit_test(hand_off_counts_an_idle_worker_as_its_only_room),
        cmocka_unit_test(a_reserved_hand_off_keeps_its_worker_past_keep_alive),
        cmocka_unit_test(discard_oldest_spares_jobs_about_to_start_and_can_be_undone),
        cmocka_unit_test(caller_runs_outside_the_pool_up_to_max_size_at_once),
        cmocka_unit_test(a_pause_holds_back_a_job_that_was_promised_a_thread),
        cmocka_unit_test(uncorking_starts_every_job_that_has_a_worker),
        cmocka_unit_test(jobs_keep_their_order_in_an_unbounded_queue),
        cmocka_unit_test(growing_adds_workers_only_for_queued_jobs),
        cmocka_unit_test(shutdown_runs_what_was_accepted_or_reserved),
        cmocka_unit_test(waiting_jobs_are_handed_back_in_order),
        cmocka_unit_test(a_parent_lends_its_place_and_gets_it_back_before_queued_jobs),
        cmocka_unit_test(past_the_thread_limit_only_an_awaited_job_gets_a_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
