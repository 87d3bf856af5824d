#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "actuator/reply.h"
#include "metrics/machine.h"
#include "metrics/meter.h"

#define SECOND INT64_C(1000000)

static int compare_values(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static int64_t random_duration(GRand *random)
{
    if (g_rand_int_range(random, 0, 4) == 0)
        return histogram_bounds_us[g_rand_int_range(random, 0, HISTOGRAM_BOUNDS)] +
               g_rand_int_range(random, -1, 2);
    return (int64_t)pow(10, g_rand_double_range(random, -0.5, 10.5));
}

static void percentiles_are_at_most_a_tenth_above_the_true_ones(void **state UNUSED)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int round = 0; round < 200; round++) {
        g_autofree struct histogram *histogram = g_new0(struct histogram, 1);
        int64_t values[300];
        size_t count = (size_t)g_rand_int_range(random, 1, G_N_ELEMENTS(values));
        for (size_t i = 0; i < count; i++)
            histogram_add(histogram, values[i] = random_duration(random), SECOND + (int64_t)i * SECOND / 3);
        qsort(values, count, sizeof *values, compare_values);

        struct histogram_recent recent = histogram_read_recent(histogram, 101 * SECOND);
        const int64_t found[][2] = {
            {50, recent.p50_us}, {90, recent.p90_us}, {95, recent.p95_us}, {99, recent.p99_us}};
        assert_int_equal(recent.count, count);
        assert_int_equal(recent.max_us, values[count - 1]);
        for (size_t i = 0; i < G_N_ELEMENTS(found); i++) {
            int64_t exact = values[(count * (size_t)found[i][0] + 99) / 100 - 1];
            assert_in_range(found[i][1], exact, exact + exact / 10 + 1);
        }
    }
}

static void buckets_stay_exact_as_minutes_pass(void **state UNUSED)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    g_autofree struct histogram *histogram = g_new0(struct histogram, 1);
    uint64_t expected[HISTOGRAM_BOUNDS] = {0};
    uint64_t counts[HISTOGRAM_BOUNDS];
    for (int64_t now = SECOND; now < 3000 * SECOND; now += g_rand_int_range(random, 0, 5 * SECOND)) {
        int64_t value = random_duration(random);
        histogram_add(histogram, value, now);
        for (size_t i = 0; i < HISTOGRAM_BOUNDS; i++)
            expected[i] += value <= histogram_bounds_us[i];
        for (size_t bound = 0; bound < HISTOGRAM_BOUNDS; bound++)
            counts[bound] = histogram->buckets[bound] + (bound ? counts[bound - 1] : 0);
        assert_memory_equal(counts, expected, sizeof counts);
    }
}

static void old_values_leave_the_maximum_but_not_the_count(void **state UNUSED)
{
    g_autofree struct histogram *histogram = g_new0(struct histogram, 1);
    assert_int_equal(histogram_read_recent(histogram, SECOND).count, 0);
    histogram_add(histogram, INT64_C(1) << 50, SECOND);
    histogram_add(histogram, -5, 100 * SECOND);
    histogram_add(histogram, 7, 100 * SECOND);
    assert_int_equal(histogram_read_recent(histogram, 120 * SECOND).p99_us, INT64_C(1) << 50);
    assert_int_equal(histogram_read_recent(histogram, 200 * SECOND).max_us, 7);
    assert_int_equal(histogram_read_recent(histogram, 300 * SECOND).max_us, 0);
    assert_int_equal(histogram->count, 3);
}

static void prometheus_names_and_escapes_as_micrometer_does(void **state UNUSED)
{
    const struct meter meter = {"executor.completed", METER_COUNTER, "tasks", "Done"};
    const struct series one = {(const struct tag[]){{"name", "a\"b\\c\nd"}, {"1st.tag", "x"}, {0}},
                               .value = 3};
    g_autoptr(GArray) series = g_array_new(false, false, sizeof one);
    g_autoptr(GString) text = g_string_new(NULL);
    prometheus_append(text, EXPOSITION_TEXT, &meter, series);
    g_array_append_val(series, one);
    prometheus_append(text, EXPOSITION_TEXT, &meter, series);
    assert_string_equal(text->str,
                        "# HELP executor_completed_tasks_total Done\n"
                        "# TYPE executor_completed_tasks_total counter\n"
                        "executor_completed_tasks_total{name=\"a\\\"b\\\\c\\nd\",m_1st_tag=\"x\"} 3.0\n");
}

static void a_quota_leaves_no_idle_cores(void **state UNUSED)
{
    const struct machine_sample before = {.taken_us = SECOND, .processors = 4};
    struct machine_sample after = {
        .taken_us = 2 * SECOND, .processors = 4, .total_ticks = 400, .idle_ticks = 300};
    assert_true(machine_idle_cores(&before, &after) == 3);
    after.throttled = 9;
    assert_true(machine_idle_cores(&before, &after) == 0);
    assert_true(isnan(machine_idle_cores(&after, &after)));
    assert_true(isnan(machine_idle_cores(&(struct machine_sample){0}, &after)));
    assert_int_equal(machine_read(0).processors > 0, true);
}

static void the_accept_header_chooses_the_media_type(void **state UNUSED)
{
    const char *const cases[][2] = {
        {NULL, MEDIA_V3},
        {"*/*", MEDIA_V3},
        {"application/*", MEDIA_V3},
        {"text/html, image/gif, *; q=.2", MEDIA_V3},
        {"Application/JSON; charset=utf-8", MEDIA_JSON},
        {"*/*, application/json", MEDIA_JSON},
        {MEDIA_V2 "," MEDIA_V3, MEDIA_V2},
        {MEDIA_V3 ";q=0.5, " MEDIA_JSON, MEDIA_JSON},
        {MEDIA_V3 ";q=0, */*", MEDIA_V2},
        {"text/*", "none"},
        {"application/jso, application/jsonl,,;", "none"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_string_equal(media_choose(cases[i][0], MEDIA_ACTUATOR) ?: "none", cases[i][1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(percentiles_are_at_most_a_tenth_above_the_true_ones),
        cmocka_unit_test(buckets_stay_exact_as_minutes_pass),
        cmocka_unit_test(old_values_leave_the_maximum_but_not_the_count),
        cmocka_unit_test(prometheus_names_and_escapes_as_micrometer_does),
        cmocka_unit_test(a_quota_leaves_no_idle_cores),
        cmocka_unit_test(the_accept_header_chooses_the_media_type),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
