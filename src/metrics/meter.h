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

/* What a meter reads now for one set of tags. */
struct series {
    const struct tag *tags; /* ends with {0} */
    double value;
    const struct histogram *histogram; /* a timer's, in place of `value` */
};

#define METER_NUMBER_SIZE G_ASCII_DTOSTR_BUF_SIZE

/* As a double, the way Java prints small ones: "2.0". Returns `text`. */
char *meter_format_number(double value, char text[METER_NUMBER_SIZE]);
