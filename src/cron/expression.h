/* Which readings of a calendar and a clock an expression matches. Knows nothing of time zones. */
#pragma once

#include "base/base.h"

/* Bit n of a set stands for the value n. Days of the week run from Monday, 1, to Sunday, 7. */
struct cron_expression {
    uint64_t seconds;
    uint64_t minutes;
    uint64_t hours;
    uint64_t months;

    uint64_t days;
    uint64_t days_before_last; /* L, L-n */
    uint64_t nearest_workdays; /* nW */
    bool last_workday;         /* LW */

    uint64_t weekdays;
    uint64_t last_weekdays;   /* dL */
    uint64_t nth_weekdays[6]; /* d#k, by k */

    bool either_day; /* one of the two day fields is enough */
    bool fixed_time; /* a time that the clocks skip or repeat fires once */
};

bool cron_expression_parse(const char *text, struct cron_expression *expression, GError **error);
bool cron_expression_matches_day(const struct cron_expression *expression, const GDate *date);

static inline bool cron_set_has(uint64_t set, int value)
{
    return set >> value & 1;
}
