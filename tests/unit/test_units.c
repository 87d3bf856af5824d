#include "base/units.h"
#include "cases.h"

#define REFUSED (-1)

static int64_t duration(const char *text, enum bare_number bare)
{
    int64_t ms = REFUSED;
    duration_parse(text, bare, &ms, NULL);
    return ms;
}

static int64_t size(const char *text)
{
    int64_t bytes = REFUSED;
    size_parse(text, &bytes, NULL);
    return bytes;
}

static void every_recorded_duration_is_right(UNUSED void **state)
{
    g_autoptr(GPtrArray) rows = read_cases("durations.tsv");
    for (unsigned i = 0; i < rows->len; i++) {
        char **row = rows->pdata[i];
        int64_t expected = g_str_equal(row[1], "invalid") ? REFUSED : g_ascii_strtoll(row[1], NULL, 10);
        if (duration(row[0], BARE_MILLISECONDS) != expected)
            fail_msg("\"%s\" should be %s", row[0], row[1]);
    }
}

static void durations_at_the_edges(UNUSED void **state)
{
    static const struct {
        const char *text;
        int64_t ms;
    } cases[] = {
        {"0", 0},
        {"60000", REFUSED},
        {" 1h 30 min ", 5400000},
        {"30m1h", REFUSED},
        {"1s1s", REFUSED},
        {"1us", 1},
        {"2500000ns", 2},
        {"36525d", 3155760000000},
        {"36526d", REFUSED},
        {"PT1H-30M", 1800000},
        {"-PT-5S", 5000},
        {"PT-5S", REFUSED},
        {"P1DT", REFUSED},
        {"1_000ms", 1000},
        {"10\u00a0s", 10000},
        {"", REFUSED},
        {"1.s", REFUSED},
        {"1,5s", REFUSED},
        {"\xff", REFUSED},
        {"9999999999999999999999999999999999999999d", REFUSED},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        if (duration(cases[i].text, BARE_ONLY_ZERO) != cases[i].ms)
            fail_msg("\"%s\" was misread", cases[i].text);
}

static void sizes_are_powers_of_1024_and_need_a_unit(UNUSED void **state)
{
    assert_int_equal(size("1kb"), 1024);
    assert_int_equal(size("1KiB"), 1024);
    assert_int_equal(size(" 1.5 MB "), 3 << 19);
    assert_int_equal(size("10GB"), INT64_C(10) << 30);
    assert_int_equal(size("0"), 0);
    const char *refused[] = {"1024", "1K", "-1MB", "MB", "1MB1KB", "", "99999999999999999999TB"};
    for (size_t i = 0; i < G_N_ELEMENTS(refused); i++)
        assert_int_equal(size(refused[i]), REFUSED);
}

static void what_is_printed_reads_back_the_same(UNUSED void **state)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int i = 0; i < 5000; i++) {
        int64_t amount = (int64_t)g_rand_int_range(random, 0, 100000) << g_rand_int_range(random, 0, 24);
        g_autofree char *as_duration = duration_format(amount);
        g_autofree char *as_size = size_format(amount);
        assert_int_equal(duration(as_duration, BARE_ONLY_ZERO), amount);
        assert_int_equal(size(as_size), amount);
    }
    g_autofree char *shortest = duration_format(5400000);
    assert_string_equal(shortest, "1h30m");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_recorded_duration_is_right),
        cmocka_unit_test(durations_at_the_edges),
        cmocka_unit_test(sizes_are_powers_of_1024_and_need_a_unit),
        cmocka_unit_test(what_is_printed_reads_back_the_same),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
