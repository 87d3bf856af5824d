/* Meters as Micrometer has them: a name, and one series for each set of tags. */
#pragma once

#include "metrics/histogram.h"

enum meter_kind { METER_GAUGE, METER_COUNTER, METER_TIMER };

struct meter {
    const char *name; /* "executor.pool.size" */
    enum meter_kind kind;
    const char *unit; /* or NULL */
    const char *description;
};

struct tag {
    const char *key;
    const char *value;
};

struct timer_reading {
    uint64_t count;
    uint64_t total_us;
    uint64_t buckets[HISTOGRAM_BOUNDS + 1];
};

/* What a meter reads now for one set of tags. */
struct series {
    const struct tag *tags; /* ends with {0} */
    double value;           /* of a timer: the recent maximum, in seconds */
    const struct timer_reading *timer;
};

#define series_at(array, index) (&g_array_index(array, const struct series, index))

#define METER_NUMBER_SIZE G_ASCII_DTOSTR_BUF_SIZE

/* As a double, the way Java prints small ones: "2.0". Returns `text`. */
char *meter_format_number(double value, char text[METER_NUMBER_SIZE]);

/* Prometheus's text formats, with the names that Micrometer gives. */
enum exposition { EXPOSITION_TEXT, EXPOSITION_OPENMETRICS };

/* Writes nothing for a meter without series. `series` holds struct series. */
void prometheus_append(GString *out, enum exposition format, const struct meter *meter, const GArray *series);
