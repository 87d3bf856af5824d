#include "base/clock.h"
#include "cases.h"
#include "cron/cron.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#define HOUR 3600
#define DAY (24 * HOUR)

static int64_t instant(const char *text)
{
    int64_t wall_ms;
    assert_true(instant_parse(text, &wall_ms, NULL));
    return wall_ms;
}

/* `times` is where to start and then the firings, and ends with NULL. */
static void expect_firings(const char *expression, const char *zone, char *const *times)
{
    struct cron *cron = cron_new(expression, zone, NULL);
    if (!cron)
        fail_msg("\"%s\" was refused", expression);
    for (; times[1]; times++)
        if (cron_next(cron, instant(times[0])) != instant(times[1]))
            fail_msg("\"%s\" in %s should fire at %s", expression, zone, times[1]);
    cron_free(cron);
}

#define FIRES(expression, zone, ...) expect_firings(expression, zone, (char *[]){__VA_ARGS__, NULL})

/* By libc's reading of tzdata, so that a fault in the code under test cannot excuse a row. */
static long offset_at(const char *zone, const char *when)
{
    setenv("TZ", zone, true);
    tzset();
    time_t seconds = instant(when) / 1000;
    struct tm local;
    return localtime_r(&seconds, &local)->tm_gmtoff;
}

/* Two rows are about Havana's clock change of 2027-03-14, which tzdata 2026f does not have. */
static bool needs_missing_clock_change(char *const *row)
{
    return g_str_equal(row[1], "America/Havana") && g_str_has_prefix(row[2], "2027-03-13") &&
           offset_at(row[1], "2027-03-14T04:59:59Z") == offset_at(row[1], "2027-03-14T05:00:00Z");
}

static void expect_cases(const char *file)
{
    g_autoptr(GPtrArray) rows = read_cases(file);
    for (unsigned i = 0; i < rows->len; i++) {
        char **row = rows->pdata[i];
        if (needs_missing_clock_change(row))
            print_message("skipped \"%s\" in %s: the installed tzdata has no clock change on 2027-03-14\n",
                          row[0], row[1]);
        else if (!g_str_equal(row[3], "invalid"))
            expect_firings(row[0], row[1], row + 2);
        else if (cron_new(row[0], row[1], NULL))
            fail_msg("\"%s\" was accepted", row[0]);
    }
}

static void every_recorded_expression_is_right(UNUSED void **state)
{
    expect_cases("cron.tsv");
    expect_cases("crontab.tsv");
}

static void five_fields_count_sunday_as_cron_does(UNUSED void **state)
{
    const char *sundays[] = {"0 0 * * 7-7", "0 0 * * sun-sun", "0 0 * * */7", "0 0 * * Sun"};
    for (size_t i = 0; i < G_N_ELEMENTS(sundays); i++)
        FIRES(sundays[i], "UTC", "2027-01-15T00:00:00Z", "2027-01-17T00:00:00Z", "2027-01-24T00:00:00Z");
    FIRES("0 0 * * sun-mon", "UTC", "2027-01-15T00:00:00Z", "2027-01-17T00:00:00Z", "2027-01-18T00:00:00Z",
          "2027-01-24T00:00:00Z");
    FIRES("0 0 30 2 1", "UTC", "2027-01-15T00:00:00Z", "2027-02-01T00:00:00Z", "2027-02-08T00:00:00Z");
    const char *refused[] = {"0 0 L * *", "0 0 ? * 1", "0 0 * * 1#2", "0 0 30 2 *"};
    for (size_t i = 0; i < G_N_ELEMENTS(refused); i++)
        assert_null(cron_new(refused[i], "UTC", NULL));
}

static void five_fields_follow_the_clock_if_minute_or_hour_begins_with_a_star(UNUSED void **state)
{
    const char *zone = "Europe/Berlin";
    FIRES("30 2 * * *", zone, "2025-03-30T00:00:00+01:00", "2025-03-30T03:00:00+02:00");
    FIRES("30 */2 * * *", zone, "2025-03-30T01:00:00+01:00", "2025-03-30T04:30:00+02:00");
    FIRES("30 0-23 * * *", zone, "2025-10-26T02:00:00+02:00", "2025-10-26T02:30:00+02:00",
          "2025-10-26T03:30:00+01:00");
    FIRES("*/40 2 * * *", zone, "2025-10-26T02:30:00+02:00", "2025-10-26T02:40:00+02:00",
          "2025-10-26T02:00:00+01:00", "2025-10-26T02:40:00+01:00", "2025-10-27T02:00:00+01:00");
}

static void a_seventh_field_gets_a_hint(UNUSED void **state)
{
    g_autoptr(GError) error = NULL;
    assert_null(cron_new("0 0 12 * * ? *", "UTC", &error));
    assert_non_null(strstr(error->message, "Quartz's year"));
}

static void summer_time_that_begins_at_midnight_skips_nothing(UNUSED void **state)
{
    FIRES("0 0 */2 * * *", "Africa/Cairo", "2025-04-24T21:00:00+02:00", "2025-04-24T22:00:00+02:00",
          "2025-04-25T01:00:00+03:00", "2025-04-25T02:00:00+03:00", "2025-04-25T04:00:00+03:00");
    FIRES("0 0 9 10 * *", "America/Sao_Paulo", "2018-10-17T00:00:00-03:00", "2018-11-10T09:00:00-02:00");
    FIRES("0 30 0 9 * *", "America/Havana", "2025-03-08T12:00:00Z", "2025-03-09T05:00:00Z",
          "2025-04-09T04:30:00Z", "2025-05-09T04:30:00Z");
    FIRES("0 0 1 * * *", "America/Havana", "2025-03-08T12:00:00Z", "2025-03-09T05:00:00Z",
          "2025-03-10T05:00:00Z", "2025-03-11T05:00:00Z");
}

static void rare_days_are_found(UNUSED void **state)
{
    FIRES("0 0 0 29 2 MON", "UTC", "2072-03-01T00:00:00Z", "2112-02-29T00:00:00Z");
    FIRES("0 0 0 L-30 * *", "UTC", "2027-01-02T00:00:00Z", "2027-03-01T00:00:00Z", "2027-05-01T00:00:00Z");
    FIRES("0 0 0 31W * *", "UTC", "2027-01-02T00:00:00Z", "2027-01-29T00:00:00Z", "2027-03-31T00:00:00Z");
    FIRES("0 0 12 * * *", "Pacific/Apia", "2011-12-29T12:00:00-10:00", "2011-12-31T00:00:00+14:00",
          "2011-12-31T12:00:00+14:00");
}

static void the_calendar_ends(UNUSED void **state)
{
    struct cron *cron = cron_new("@yearly", "Europe/Berlin", NULL);
    assert_int_equal(cron_next(cron, instant("9999-06-01T00:00:00Z")), -1);
    assert_int_equal(cron_next(cron, INT64_MAX), -1);
    cron_free(cron);
}

static void only_names_from_tzdata_are_zones(UNUSED void **state)
{
    const char *zones[] = {"UTC+3", "ABC5", "Europe", "Mars/Olympus", "/etc/localtime", "Europe/../UTC", ""};
    for (size_t i = 0; i < G_N_ELEMENTS(zones); i++)
        assert_null(cron_new("@daily", zones[i], NULL));
}

/* The model shares nothing with the code under test: it reads libc's clock at every second. */
struct model {
    bool allowed[3][60]; /* second, minute, hour */
    bool all_hours;
    int weekday; /* from Sunday, 0; or -1 for all */
};

static char *make_expression(GRand *random, struct model *model)
{
    GString *text = g_string_new(NULL);
    *model = (struct model){.all_hours = true};
    for (int field = 0; field < 3; field++) {
        int size = field == 2 ? 24 : 60;
        int first = g_rand_boolean(random) ? 0 : g_rand_int_range(random, 0, field == 2 ? 4 : size);
        int last = g_rand_boolean(random) ? size - 1 : g_rand_int_range(random, first, size);
        int step = field == 2 ? g_rand_int_range(random, 1, 3) : g_rand_int_range(random, 10, 70);
        for (int value = first; value <= last; value += step)
            model->allowed[field][value] = true;
        g_string_append_printf(text, "%d-%d/%d ", first, last, step);
    }
    for (int hour = 0; hour < 24; hour++)
        model->all_hours &= model->allowed[2][hour];
    model->weekday = g_rand_int_range(random, 0, 4) ? -1 : 0;
    g_string_append(text, model->weekday ? "* * *" : "* * SUN");
    return g_string_free(text, false);
}

static bool model_matches(const struct model *model, int64_t reading)
{
    return model->allowed[0][reading % 60] && model->allowed[1][reading / 60 % 60] &&
           model->allowed[2][reading / HOUR % 24] &&
           (model->weekday < 0 || (reading / DAY + 4) % 7 == model->weekday);
}

static long libc_offset(time_t at)
{
    struct tm local;
    return localtime_r(&at, &local)->tm_gmtoff;
}

enum { SPAN = 8 * HOUR };

static void compare_with_model(GRand *random, const char *zone, int64_t start, const int64_t *readings)
{
    struct model model;
    g_autofree char *expression = make_expression(random, &model);
    struct cron *cron = cron_new(expression, zone, NULL);
    int64_t previous = start;
    int64_t highest = readings[0];
    for (int i = 1; i < SPAN; i++) {
        bool fires = model.all_hours && model_matches(&model, readings[i]);
        while (!model.all_hours && highest < readings[i])
            fires |= model_matches(&model, ++highest);
        if (!fires)
            continue;
        int64_t at = start + i;
        int64_t between = previous * 1000 + g_rand_int_range(random, 0, (int)(at - previous) * 1000);
        if (cron_next(cron, previous * 1000) != at * 1000 || cron_next(cron, between) != at * 1000)
            fail_msg("\"%s\" in %s should fire at %ld", expression, zone, (long)at);
        previous = at;
    }
    assert_true(cron_next(cron, previous * 1000) >= (start + SPAN) * 1000);
    cron_free(cron);
}

static void agrees_with_a_search_of_every_second_around_clock_changes(UNUSED void **state)
{
    const char *zones[] = {"Europe/Berlin",    "America/Havana", "Australia/Lord_Howe", "Pacific/Chatham",
                           "America/Santiago", "Europe/Dublin",  "Antarctica/Troll"};
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    g_autofree int64_t *readings = g_new(int64_t, SPAN);
    for (size_t i = 0; i < G_N_ELEMENTS(zones); i++) {
        setenv("TZ", zones[i], true);
        tzset();
        time_t at = instant("2027-01-01T00:00:00Z") / 1000;
        for (int change = 0; change < 2; change++) {
            for (long before = libc_offset(at); libc_offset(at) == before;)
                at += HOUR;
            for (int second = 0; second < SPAN; second++)
                readings[second] = at - SPAN / 2 + second + libc_offset(at - SPAN / 2 + second);
            for (int round = 0; round < 40; round++)
                compare_with_model(random, zones[i], at - SPAN / 2, readings);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_recorded_expression_is_right),
        cmocka_unit_test(five_fields_count_sunday_as_cron_does),
        cmocka_unit_test(five_fields_follow_the_clock_if_minute_or_hour_begins_with_a_star),
        cmocka_unit_test(a_seventh_field_gets_a_hint),
        cmocka_unit_test(summer_time_that_begins_at_midnight_skips_nothing),
        cmocka_unit_test(rare_days_are_found),
        cmocka_unit_test(the_calendar_ends),
        cmocka_unit_test(only_names_from_tzdata_are_zones),
        cmocka_unit_test(agrees_with_a_search_of_every_second_around_clock_changes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
