/* Cron expressions in a time zone: Spring's six fields, or the five of a crontab. */
#pragma once

#include "base/base.h"

struct cron;

/* `zone` is a name that tzdata lists, or NULL for the machine's. Refuses what can never fire. */
struct cron *cron_new(const char *expression, const char *zone, GError **error);
void cron_free(struct cron *cron);
/* Whether cron_new would take these. */
bool cron_check(const char *expression, const char *zone, GError **error);

/* The first firing after `wall_ms`, or -1 if the calendar ends first. */
int64_t cron_next(const struct cron *cron, int64_t wall_ms);

/* The instant in the expression's zone, in ISO 8601 with its offset, and then the day of the week. */
char *cron_describe_instant(const struct cron *cron, int64_t wall_ms);
