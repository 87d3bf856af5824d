/*
 * The search works in "local seconds": the reading of the zone's clock, counted as if it were UTC. Between
 * two changes of the zone's offset, local seconds and instants differ by a constant, so the search finds the
 * next matching reading and starts again from any change that comes before it.
 *
 * An expression with fixed times fires the first time that the clock reaches or passes a match. Any other
 * fires whenever the clock shows a match, so twice in a repeated hour and never in a skipped one.
 */
#include "cron/cron.h"

#include "base/error.h"
#include "cron/expression.h"

#include <string.h>

#define DAY_SECONDS INT64_C(86400)
#define JULIAN_DAY_OF_1970 719163
#define CALENDAR_END INT64_C(253402128000) /* two days before the year 10000 */

struct cron {
    struct cron_expression expression;
    GTimeZone *zone;
};

/* GLib would also take any path, and rules such as "UTC+3", which lies west of Greenwich. */
static GTimeZone *open_zone(const char *name)
{
    if (!name)
        return g_time_zone_new_local();
    if (g_ascii_strcasecmp(name, "UTC") == 0)
        return g_time_zone_new_utc();
    if (!g_ascii_isupper(*name) || strchr(name, '.'))
        return NULL;
    g_autofree char *path = g_build_filename("/usr/share/zoneinfo", name, NULL);
    return g_file_test(path, G_FILE_TEST_IS_REGULAR) ? g_time_zone_new_identifier(path) : NULL;
}

struct cron *cron_new(const char *expression, const char *zone, GError **error)
{
    struct cron cron;
    if (!cron_expression_parse(expression, &cron.expression, error))
        return NULL;
    cron.zone = open_zone(zone);
    if (!cron.zone) {
        error_set(error, ERROR_INVALID,
                  "\"%s\" is not a time zone; use a name from tzdata, such as UTC or Europe/Berlin", zone);
        return NULL;
    }
    return g_memdup2(&cron, sizeof cron);
}

void cron_free(struct cron *cron)
{
    if (cron)
        g_time_zone_unref(cron->zone);
    g_free(cron);
}

bool cron_check(const char *expression, const char *zone, GError **error)
{
    struct cron *cron = cron_new(expression, zone, error);
    bool valid = cron;
    cron_free(cron);
    return valid;
}

/* The first matching second of a day from `second` on, or -1. */
static int next_time_of_day(const struct cron_expression *expression, int second)
{
    while (second < DAY_SECONDS)
        if (!cron_set_has(expression->hours, second / 3600))
            second += 3600 - second % 3600;
        else if (!cron_set_has(expression->minutes, second / 60 % 60))
            second += 60 - second % 60;
        else if (!cron_set_has(expression->seconds, second % 60))
            second++;
        else
            return second;
    return -1;
}

/* The first match from `local` on. There is one within 40 years, or the expression had been refused. */
static int64_t next_reading(const struct cron_expression *expression, int64_t local)
{
    int64_t since_year_one = local + JULIAN_DAY_OF_1970 * DAY_SECONDS;
    int from = (int)(since_year_one % DAY_SECONDS);
    GDate date = {0};
    for (int64_t day = since_year_one / DAY_SECONDS;; day++, from = 0) {
        g_date_set_julian(&date, (guint32)day);
        int second = cron_expression_matches_day(expression, &date) ? next_time_of_day(expression, from) : -1;
        if (second >= 0)
            return (day - JULIAN_DAY_OF_1970) * DAY_SECONDS + second;
    }
}

static int interval_at(GTimeZone *zone, int64_t instant)
{
    return g_time_zone_find_interval(zone, G_TIME_TYPE_UNIVERSAL, instant);
}

static int offset_at(GTimeZone *zone, int64_t instant)
{
    return g_time_zone_get_offset(zone, interval_at(zone, instant));
}

/* The zone's first change after `after` and no later than `until`. */
static bool find_change(GTimeZone *zone, int64_t after, int64_t until, int64_t *change)
{
    int interval = interval_at(zone, after);
    if (interval_at(zone, until) == interval)
        return false;
    while (until - after > 1) {
        int64_t middle = after + (until - after) / 2;
        if (interval_at(zone, middle) == interval)
            after = middle;
        else
            until = middle;
    }
    *change = until;
    return true;
}

/* The highest reading that the clock has shown up to `instant`: above the present one in a repeated hour. */
static int64_t highest_reading(GTimeZone *zone, int64_t instant)
{
    int64_t highest = instant + offset_at(zone, instant);
    for (int64_t change = instant - DAY_SECONDS; find_change(zone, change, instant, &change);)
        highest = MAX(highest, change - 1 + offset_at(zone, change - 1));
    return highest;
}

int64_t cron_next(const struct cron *cron, int64_t wall_ms)
{
    bool fixed_time = cron->expression.fixed_time;
    int64_t at = MAX(wall_ms, 0) / 1000;
    if (at >= CALENDAR_END)
        return -1;
    int offset = offset_at(cron->zone, at);
    int64_t passed = fixed_time ? highest_reading(cron->zone, at) : at + offset;
    int64_t reading = next_reading(&cron->expression, passed + 1);

    while (reading - offset > at && find_change(cron->zone, at, reading - offset, &at)) {
        int before = offset;
        offset = offset_at(cron->zone, at);
        if (!fixed_time && (offset < before || reading < at + offset))
            reading = next_reading(&cron->expression, at + offset);
    }
    int64_t firing = MAX(reading - offset, at);
    return firing < CALENDAR_END ? firing * 1000 : -1;
}

char *cron_describe_instant(const struct cron *cron, int64_t wall_ms)
{
    g_autoptr(GDateTime) utc = g_date_time_new_from_unix_utc(wall_ms / 1000);
    g_autoptr(GDateTime) local = g_date_time_to_timezone(utc, cron->zone);
    return g_date_time_format(local, "%Y-%m-%dT%H:%M:%S%:z  %A");
}
