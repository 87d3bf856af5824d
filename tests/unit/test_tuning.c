#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <math.h>
#include <string.h>

#include "pool/tuning_rules.h"

#define CORES 4
#define TICK_S 0.1

static struct executor_settings pool_of(int core_size)
{
    return (struct executor_settings){
        .name = "io",
        .options = {.core_size = core_size,
                    .max_size = 500,
                    .queue_capacity = INT32_MAX,
                    .core_timeout = true},
    };
}

/* A minute of steady load that keeps all of `threads` busy, on a machine that has nothing else to do. */
static struct pool_load load_of(double rate, double run_s, double cpu_share, int threads)
{
    return (struct pool_load){
        .stats = {.pool_size = threads, .active = threads},
        .span_s = 60,
        .arrivals = (uint64_t)(rate * 60),
        .runs = 100,
        .run_s = run_s,
        .cpu_share = cpu_share,
        .cores = CORES,
        .thread_limit = 2048,
        .idle_cores = MAX(CORES - cpu_share * threads, 0),
    };
}

/* `changes` reads "key=value key=value ". */
static void assert_advice(struct executor_settings settings, struct pool_load load, const char *verdict,
                          const char *changes)
{
    struct advice advice = tuning_advise(&settings, &load);
    g_autoptr(GString) found = g_string_new(NULL);
    for (guint i = 0; i < advice.changes->len; i++) {
        const struct setting *change = &g_array_index(advice.changes, struct setting, i);
        g_string_append_printf(found, "%s=%s ", change->name, change->value);
    }
    assert_string_equal(advice_verdict_name(advice.verdict), verdict);
    assert_string_equal(found->str, changes);
    assert_true(advice.reasons->len > 0 && g_str_has_suffix(advice.summary, "."));
    advice_clear(&advice);
}

static void sleeping_work_needs_rate_times_run_time(void **state UNUSED)
{
    struct executor_settings settings = pool_of(8);
    struct pool_load load = load_of(100, 0.2, 0.001, 8);
    assert_advice(settings, load, "GROW", "taskd.executors.io.core-size=25 ");
    assert_advice(pool_of(25), load, "FITS", "");

    settings.options.max_size = 10;
    settings.name = DEFAULT_EXECUTOR;
    assert_advice(settings, load, "GROW",
                  "spring.task.execution.pool.core-size=25 spring.task.execution.pool.max-size=25 ");
    settings.options.growth = GROWTH_THREADS_FIRST;
    assert_advice(settings, load, "GROW", "spring.task.execution.pool.max-size=25 ");
}

static void a_backlog_counts_even_when_nothing_arrives(void **state UNUSED)
{
    struct pool_load load = load_of(0, 1, 0.001, 2);
    load.stats.queued = 1200;
    load.head_wait_us = 90000000;
    assert_advice(pool_of(2), load, "GROW", "taskd.executors.io.core-size=20 ");
}

static void cpu_bound_work_needs_cores_plus_one(void **state UNUSED)
{
    assert_advice(pool_of(1), load_of(100, 0.2, 0.99, 1), "GROW", "taskd.executors.io.core-size=5 ");

    struct pool_load full = load_of(100, 0.2, 0.8, 5);
    full.stats.queued = 50;
    assert_advice(pool_of(5), full, "CPU_LIMITED", "");
}

static void crowded_spinning_threads_are_not_taken_for_sleeping_ones(void **state UNUSED)
{
    struct pool_load load = load_of(100, 2, 0.1, 40);
    load.stats.queued = 50;
    load.runnable = 40;
    assert_advice(pool_of(40), load, "SHRINK", "taskd.executors.io.core-size=5 ");
    load.runnable = CORES;
    assert_advice(pool_of(40), load, "CPU_LIMITED", "");
}

static void on_a_machine_kept_busy_by_others_only_light_work_gains_by_threads(void **state UNUSED)
{
    struct executor_settings settings = pool_of(8);
    struct pool_load load = load_of(100, 0.2, 0.05, 8);
    load.stats.queued = 50;
    load.idle_cores = 0;
    assert_advice(settings, load, "CPU_LIMITED", "");
    load.cpu_share = NAN;
    assert_advice(settings, load, "CPU_LIMITED", "");
    load.cpu_share = 0.001;
    assert_advice(settings, load, "GROW", "taskd.executors.io.core-size=25 ");
    settings.target_wait_ms = 100; /* adds none here, so its max-size must not pass for enough */
    assert_advice(settings, load, "CPU_LIMITED", "");
}

static void bursts_spare_threads_pauses_and_silence_are_named(void **state UNUSED)
{
    struct executor_settings settings = pool_of(64);
    struct pool_load load = load_of(10, 0.2, 0.001, 64);
    settings.options.core_timeout = false;
    assert_advice(settings, load, "SHRINK", "taskd.executors.io.core-size=3 ");
    settings.options.queue_capacity = 10;
    load.rejections = 7;
    assert_advice(settings, load, "BURSTS", "taskd.executors.io.queue-capacity=27 ");
    load.runs = 0;
    assert_advice(settings, load, "UNMEASURED", "");
    load.stats.paused = true;
    assert_advice(settings, load, "PAUSED", "");
}

static void fewer_threads_are_advised_only_after_a_measured_load(void **state UNUSED)
{
    struct executor_settings settings = pool_of(64);
    settings.options.core_timeout = false;
    assert_advice(settings, load_of(0, 0.2, 0.001, 64), "UNMEASURED", "");
    struct pool_load brief = load_of(0.1, 0.2, 0.001, 64);
    brief.span_s = 2;
    assert_advice(settings, brief, "FITS", "");
}

static void nodes_share_a_backlog_and_what_was_rejected(void **state UNUSED)
{
    struct pool_load load = load_of(0, 1, 0.001, 2);
    load.stats.queued = 1200;
    load.head_wait_us = 90000000;
    load.other_nodes = 3;
    assert_advice(pool_of(2), load, "GROW", "taskd.executors.io.core-size=5 ");
    load.unclaimed = load.rejections = 16 * 60;
    assert_advice(pool_of(2), load, "GROW", "taskd.executors.io.core-size=10 ");
}

struct step_outcome {
    int threads;
    double wait_s;
};

/* Ten seconds after 400 tasks a second, of 100 ms each, begin to arrive at a pool of one thread. */
static struct step_outcome simulate_step(double cpu_share, bool share_is_known)
{
    const double rate = 400;
    const double run_s = 0.1;
    struct executor_settings settings = pool_of(1);
    settings.target_wait_ms = 200;
    int threads = 1;
    double queued = 0;
    for (int tick = 0; tick < 100; tick++) {
        double slowdown = MAX(threads * cpu_share / CORES, 1);
        double before = queued;
        queued = MAX(queued + (rate - threads / (run_s * slowdown)) * TICK_S, 0);
        struct pool_load load = load_of(rate, run_s * slowdown, cpu_share / slowdown, threads);
        load.stats.queued = (int64_t)queued;
        load.drained = (int64_t)(before - queued);
        load.head_wait_us = (int64_t)(queued / rate * 1e6);
        load.cpu_share = share_is_known ? load.cpu_share : NAN;
        threads += tuning_threads_to_add(&settings, &load);
    }
    return (struct step_outcome){threads, queued / rate};
}

static void under_a_step_sleeping_tasks_get_threads_and_spinning_ones_do_not(void **state UNUSED)
{
    for (int share_is_known = 0; share_is_known < 2; share_is_known++) {
        struct step_outcome sleeping = simulate_step(0.002, share_is_known);
        assert_true(sleeping.wait_s < 0.2);
        assert_in_range(sleeping.threads, 40, 80);
        assert_in_range(simulate_step(1, share_is_known).threads, CORES, CORES + 1);
        assert_in_range(simulate_step(0.25, share_is_known).threads, 4 * CORES - 1, 4 * CORES + 1);
    }
}

static void target_wait_adds_nothing_without_cause_or_room(void **state UNUSED)
{
    struct executor_settings settings = pool_of(8);
    struct pool_load late = load_of(100, 0.2, 0.001, 8);
    late.stats.queued = 50;
    late.head_wait_us = 300000;
    assert_int_equal(tuning_threads_to_add(&settings, &late), 0);
    settings.target_wait_ms = 300;
    assert_int_equal(tuning_threads_to_add(&settings, &late), 0);
    settings.target_wait_ms = 200;
    assert_int_equal(tuning_threads_to_add(&settings, &late), 8);
    settings.options.max_size = 11;
    assert_int_equal(tuning_threads_to_add(&settings, &late), 3);

    struct pool_load paused = late;
    paused.stats.paused = true;
    assert_int_equal(tuning_threads_to_add(&settings, &paused), 0);
    late.idle_cores = NAN;
    assert_int_equal(tuning_threads_to_add(&settings, &late), 0);
    late.idle_cores = 0.1;
    assert_int_equal(tuning_threads_to_add(&settings, &late), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sleeping_work_needs_rate_times_run_time),
        cmocka_unit_test(a_backlog_counts_even_when_nothing_arrives),
        cmocka_unit_test(cpu_bound_work_needs_cores_plus_one),
        cmocka_unit_test(fewer_threads_are_advised_only_after_a_measured_load),
        cmocka_unit_test(nodes_share_a_backlog_and_what_was_rejected),
        cmocka_unit_test(crowded_spinning_threads_are_not_taken_for_sleeping_ones),
        cmocka_unit_test(on_a_machine_kept_busy_by_others_only_light_work_gains_by_threads),
        cmocka_unit_test(bursts_spare_threads_pauses_and_silence_are_named),
        cmocka_unit_test(under_a_step_sleeping_tasks_get_threads_and_spinning_ones_do_not),
        cmocka_unit_test(target_wait_adds_nothing_without_cause_or_room),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
