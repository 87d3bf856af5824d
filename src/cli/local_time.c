#include "cli/local_time.h"

#define PATTERN \
    "^(\\d{4}-\\d\\d-\\d\\d|today|tomorrow|yesterday)?(?:(?(1)[ T])(\\d\\d?):(\\d\\d)(?::(\\d\\d))?)?\\z"

static int number_at(const GMatchInfo *match, int group)
{
    g_autofree char *digits = g_match_info_fetch(match, group);
    return (int)g_ascii_strtoll(digits ?: "", NULL, 10);
}

/* NULL if there is no such day. */
static GDateTime *date_of(const char *day, GDateTime *now)
{
    g_autoptr(GTimeZone) zone = g_time_zone_new_local();
    if (g_ascii_isdigit(*day)) {
        g_autofree char *noon = g_strconcat(day, "T12:00:00", NULL);
        return g_date_time_new_from_iso8601(noon, zone);
    }
    return g_date_time_add_days(now, g_str_equal(day, "tomorrow") - g_str_equal(day, "yesterday"));
}

static bool time_on(const char *day, const GMatchInfo *match, GDateTime *now, int64_t *wall_ms)
{
    g_autoptr(GDateTime) date = date_of(day, now);
    g_autoptr(GDateTime) instant =
        date ? g_date_time_new_local(g_date_time_get_year(date), g_date_time_get_month(date),
                                     g_date_time_get_day_of_month(date), number_at(match, 2),
                                     number_at(match, 3), number_at(match, 4))
             : NULL;
    *wall_ms = instant ? g_date_time_to_unix(instant) * 1000 : -1;
    return *wall_ms >= 0;
}

bool local_time_parse(const char *text, enum bare_time bare, int64_t now_ms, int64_t *wall_ms)
{
    g_autoptr(GRegex) pattern = g_regex_new(PATTERN, G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    if (!*text || !g_regex_match(pattern, text, 0, &match))
        return false;
    g_autoptr(GDateTime) now = g_date_time_new_from_unix_local(now_ms / 1000);
    g_autofree char *day = g_match_info_fetch(match, 1);
    if (!time_on(day, match, now, wall_ms))
        return false;
    return *day || bare == BARE_TIME_TODAY || *wall_ms > now_ms || time_on("tomorrow", match, now, wall_ms);
}
