/* The distribution of a duration, in fixed memory. Zero it to start. One thread. */
#pragma once

#include "base/base.h"

/* One for each microsecond up to 100, then one for each pair of leading digits, up to 27 hours. */
#define HISTOGRAM_BINS (100 + 9 * 90)
#define HISTOGRAM_MINUTES 3
#define HISTOGRAM_BOUNDS 19

/* The limits of the buckets that are counted since the start. */
extern const int64_t histogram_bounds_us[HISTOGRAM_BOUNDS];

struct histogram_minute {
    int64_t ends_us;
    uint64_t count;
    uint64_t total_us;
    int64_t max_us;
    uint32_t bins[HISTOGRAM_BINS];
};

struct histogram {
    /* Since the start. */
    uint64_t count;
    uint64_t total_us;
    uint64_t buckets[HISTOGRAM_BOUNDS + 1]; /* values above the bound before, and up to this one */

    unsigned current;
    struct histogram_minute minutes[HISTOGRAM_MINUTES];
};

/* `now_us` is the steady clock: the maximum and the percentiles cover only the last few minutes. */
void histogram_add(struct histogram *histogram, int64_t value_us, int64_t now_us);

/* The last two to three minutes. A percentile is at most a tenth too high. All is 0 without values. */
struct histogram_recent {
    uint64_t count;
    int64_t mean_us;
    int64_t p50_us;
    int64_t p90_us;
    int64_t p95_us;
    int64_t p99_us;
    int64_t max_us;
};

struct histogram_recent histogram_read_recent(const struct histogram *histogram, int64_t now_us);
