#include "cron/expression.h"

#include "base/error.h"

#include <string.h>

#define BIT(n) (UINT64_C(1) << (n))
#define ALL_HOURS 0xffffff

enum { SECOND, MINUTE, HOUR, DAY, MONTH, WEEKDAY, FIELD_COUNT };

enum dialect { SPRING, CRONTAB };

static const struct field {
    const char *name;
    int min, max;
    const char *words; /* three letters for each value from 1 */
    const char *forms;
    const char *crontab_forms; /* where they are fewer */
} fields[] = {
    [SECOND] = {"second", 0, 59, "", "0-59"},
    [MINUTE] = {"minute", 0, 59, "", "0-59"},
    [HOUR] = {"hour", 0, 23, "", "0-23"},
    [DAY] = {"day of the month", 1, 31, "", "1-31, L, L-3, LW or 15W", "1-31 (L, W and ? need six fields)"},
    [MONTH] = {"month", 1, 12, "JANFEBMARAPRMAYJUNJULAUGSEPOCTNOVDEC", "1-12 or JAN-DEC"},
    [WEEKDAY] = {"day of the week", 0, 7, "MONTUEWEDTHUFRISATSUN", "0-7, MON-SUN, FRIL or FRI#3",
                 "0-7 or SUN-SAT (L, # and ? need six fields)"},
};

static const struct {
    const char *name, *expression;
} macros[] = {
    {"@yearly", "0 0 0 1 1 *"}, {"@annually", "0 0 0 1 1 *"}, {"@monthly", "0 0 0 1 * *"},
    {"@weekly", "0 0 0 * * 0"}, {"@daily", "0 0 0 * * *"},    {"@midnight", "0 0 0 * * *"},
    {"@hourly", "0 0 * * * *"},
};

static bool skip(const char **at, char wanted)
{
    if (**at != wanted)
        return false;
    ++*at;
    return true;
}

static bool read_number(const char **at, int min, int max, int *number)
{
    if (!g_ascii_isdigit(**at))
        return false;
    for (*number = 0; g_ascii_isdigit(**at); ++*at)
        *number = MIN(*number * 10 + (**at - '0'), 1000);
    return *number >= min && *number <= max;
}

static bool read_value(const char **at, const struct field *field, int *value)
{
    *value = 1;
    for (const char *word = field->words; *word; word += 3, ++*value)
        if (g_ascii_strncasecmp(*at, word, 3) == 0) {
            *at += 3;
            return true;
        }
    return read_number(at, field->min, field->max, value);
}

/* `*`, `n` or `a-b`, with an optional step. */
static bool parse_range(const char *at, int kind, enum dialect dialect, uint64_t *set)
{
    const struct field *field = &fields[kind];
    int first = kind == WEEKDAY && dialect == SPRING ? 1 : field->min;
    int last = field->max;
    int step = 1;
    if (!skip(&at, '*')) {
        bool from_name = g_ascii_isalpha(*at);
        if (!read_value(&at, field, &first))
            return false;
        if (skip(&at, '-')) {
            bool to_name = g_ascii_isalpha(*at);
            if (!read_value(&at, field, &last))
                return false;
            /* In a crontab, 7-7 and SUN-SUN are one day. */
            if (kind == WEEKDAY && first == 7 &&
                (dialect == SPRING || (from_name && !(to_name && last == 7))))
                first = 0;
        } else if (*at != '/') {
            last = first;
        }
    }
    if ((skip(&at, '/') && !read_number(&at, 1, G_MAXINT, &step)) || *at || first > last)
        return false;
    for (int value = 0; value < 60; value++)
        if (value >= first && value <= last && (value - first) % step == 0)
            *set |= BIT(kind == WEEKDAY && value == 0 ? 7 : value);
    return true;
}

static bool parse_special_day(const char *at, struct cron_expression *expression)
{
    const char *digits = at;
    int day = 0;
    if (g_str_equal(at, "LW"))
        expression->last_workday = true;
    else if (*at == 'L' && (!*++at || (skip(&at, '-') && read_number(&at, 1, 30, &day) && !*at)))
        expression->days_before_last |= BIT(day);
    else if (read_number(&digits, 1, 31, &day) && g_str_equal(digits, "W"))
        expression->nearest_workdays |= BIT(day);
    else
        return false;
    return true;
}

static bool parse_special_weekday(const char *at, struct cron_expression *expression)
{
    int weekday;
    int nth;
    if (!read_value(&at, &fields[WEEKDAY], &weekday))
        return false;
    uint64_t bit = BIT(weekday ? weekday : 7);
    if (g_ascii_strcasecmp(at, "L") == 0)
        expression->last_weekdays |= bit;
    else if (skip(&at, '#') && read_number(&at, 1, 5, &nth) && !*at)
        expression->nth_weekdays[nth] |= bit;
    else
        return false;
    return true;
}

static bool parse_field(const char *text, int kind, enum dialect dialect, struct cron_expression *expression,
                        GError **error)
{
    uint64_t *sets[] = {&expression->seconds, &expression->minutes, &expression->hours,
                        &expression->days,    &expression->months,  &expression->weekdays};
    bool any_day = dialect == SPRING && (kind == DAY || kind == WEEKDAY) && g_str_equal(text, "?");
    g_auto(GStrv) items = g_strsplit(any_day ? "*" : text, ",", -1);
    for (char **item = items; *item; item++) {
        if (parse_range(*item, kind, dialect, sets[kind]) ||
            (dialect == SPRING && kind == DAY && parse_special_day(*item, expression)) ||
            (dialect == SPRING && kind == WEEKDAY && parse_special_weekday(*item, expression)))
            continue;
        return error_set(error, ERROR_INVALID,
                         "\"%s\" is not valid as the %s; use %s, *, a list (a,b), a rising range (a-b) or a "
                         "step (*/n)",
                         text, fields[kind].name,
                         (dialect == CRONTAB ? fields[kind].crontab_forms : NULL) ?: fields[kind].forms);
    }
    return true;
}

static bool is_nearest_workday(int wanted, int day, int weekday, int last)
{
    if (wanted < 1 || wanted > last || weekday > G_DATE_FRIDAY)
        return false;
    /* A weekend day moves to the closest workday of its own month. */
    return wanted == day ||
           (weekday == G_DATE_FRIDAY && (wanted == day + 1 || (wanted == day + 2 && wanted == last))) ||
           (weekday == G_DATE_MONDAY && (wanted == day - 1 || (wanted == day - 2 && wanted == 1)));
}

bool cron_expression_matches_day(const struct cron_expression *expression, const GDate *date)
{
    if (!cron_set_has(expression->months, g_date_get_month(date)))
        return false;
    int day = g_date_get_day(date);
    int weekday = g_date_get_weekday(date);
    int last = g_date_get_days_in_month(g_date_get_month(date), g_date_get_year(date));

    uint64_t weekdays = expression->weekdays | expression->nth_weekdays[(day + 6) / 7] |
                        (day + 7 > last ? expression->last_weekdays : 0);
    if (cron_set_has(weekdays, weekday) == expression->either_day)
        return expression->either_day;

    uint64_t workdays = expression->nearest_workdays | (expression->last_workday ? BIT(last) : 0);
    for (int wanted = day - 2; wanted <= day + 2; wanted++)
        if (is_nearest_workday(wanted, day, weekday, last) && cron_set_has(workdays, wanted))
            return true;
    return cron_set_has(expression->days, day) || cron_set_has(expression->days_before_last, last - day);
}

/* Every calendar that a year can have occurs in any 28 years of this century. */
static bool ever_matches(const struct cron_expression *expression)
{
    GDate date = {0};
    for (g_date_set_dmy(&date, 1, G_DATE_JANUARY, 2001); g_date_get_year(&date) <= 2028;
         g_date_add_days(&date, 1))
        if (cron_expression_matches_day(expression, &date))
            return true;
    return false;
}

static GStrv split_fields(const char *text)
{
    GStrv words = g_strsplit_set(text, " \t\r\n", -1);
    size_t kept = 0;
    for (char **word = words; *word; word++)
        if (**word)
            words[kept++] = *word;
        else
            g_free(*word);
    words[kept] = NULL;
    return words;
}

static bool parse_spring(char *const *words, struct cron_expression *expression, GError **error)
{
    for (int kind = SECOND; kind < FIELD_COUNT; kind++)
        if (!parse_field(words[kind], kind, SPRING, expression, error))
            return false;
    expression->fixed_time = expression->hours != ALL_HOURS;
    return true;
}

/* Debian's cron goes by whether a field begins with a star, and not by what the field matches. */
static bool parse_crontab(char *const *words, struct cron_expression *expression, GError **error)
{
    bool starred[FIELD_COUNT] = {0};
    for (int kind = MINUTE; kind < FIELD_COUNT; kind++) {
        if (!parse_field(words[kind - MINUTE], kind, CRONTAB, expression, error))
            return false;
        starred[kind] = *words[kind - MINUTE] == '*';
    }
    expression->seconds = BIT(0);
    expression->either_day = !starred[DAY] && !starred[WEEKDAY];
    expression->fixed_time = !starred[MINUTE] && !starred[HOUR];
    return true;
}

static bool refuse_field_count(const char *text, char *const *words, unsigned count, GError **error)
{
    const char *last = count == FIELD_COUNT + 1 ? words[FIELD_COUNT] : "";
    if (*last == '*' || g_ascii_isdigit(*last))
        return error_set(
            error, ERROR_INVALID,
            "\"%s\" has a seventh field, Quartz's year; leave it out, and write days of the week "
            "as names, since Quartz's 1 is Sunday and here it is Monday",
            text);
    return error_set(
        error, ERROR_INVALID,
        "\"%s\" has neither five fields nor six; write minute, hour, day of the month, month and "
        "day of the week, as in \"30 3 * * *\", or put the second before them",
        text);
}

bool cron_expression_parse(const char *text, struct cron_expression *expression, GError **error)
{
    g_auto(GStrv) words = split_fields(text);
    g_autofree char *tidy = g_strjoinv(" ", words);
    for (size_t i = 0; i < G_N_ELEMENTS(macros); i++)
        if (g_ascii_strcasecmp(tidy, macros[i].name) == 0)
            return cron_expression_parse(macros[i].expression, expression, error);
    if (*tidy == '@')
        return error_set(
            error, ERROR_INVALID,
            "\"%s\" is not known; use @hourly, @daily, @weekly, @monthly, @yearly, or five or six fields",
            tidy);

    unsigned count = g_strv_length(words);
    if (count != FIELD_COUNT && count != FIELD_COUNT - 1)
        return refuse_field_count(tidy, words, count, error);
    *expression = (struct cron_expression){0};
    if (!(count == FIELD_COUNT ? parse_spring : parse_crontab)(words, expression, error))
        return false;
    return ever_matches(expression) ||
           error_set(error, ERROR_INVALID,
                     "\"%s\" can never fire; choose a day of the month, a month and a day of the week that "
                     "can fall together",
                     tidy);
}
