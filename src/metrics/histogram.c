#include "metrics/histogram.h"

#include <string.h>

#define MILLISECOND INT64_C(1000)
#define SECOND (1000 * MILLISECOND)
#define MINUTE (60 * SECOND)

const int64_t histogram_bounds_us[HISTOGRAM_BOUNDS] = {
    100,
    500,
    MILLISECOND,
    5 * MILLISECOND,
    10 * MILLISECOND,
    25 * MILLISECOND,
    50 * MILLISECOND,
    100 * MILLISECOND,
    250 * MILLISECOND,
    500 * MILLISECOND,
    SECOND,
    2500 * MILLISECOND,
    5 * SECOND,
    10 * SECOND,
    30 * SECOND,
    MINUTE,
    5 * MINUTE,
    15 * MINUTE,
    60 * MINUTE,
};

/* A bin includes its upper edge. */
static unsigned bin_of(int64_t value_us)
{
    uint64_t digits = value_us > 0 ? (uint64_t)value_us - 1 : 0;
    unsigned skipped = 0;
    for (; digits >= 100; digits /= 10)
        skipped += 90;
    return MIN(skipped + (unsigned)digits, HISTOGRAM_BINS - 1);
}

static int64_t upper_edge(unsigned bin)
{
    if (bin == HISTOGRAM_BINS - 1)
        return INT64_MAX;
    int64_t scale = 1;
    for (; bin >= 100; bin -= 90)
        scale *= 10;
    return (bin + 1) * scale;
}

static struct histogram_minute *begin_minute(struct histogram *histogram, int64_t now_us)
{
    histogram->current = (histogram->current + 1) % HISTOGRAM_MINUTES;
    struct histogram_minute *minute = &histogram->minutes[histogram->current];
    memset(minute, 0, sizeof *minute);
    minute->ends_us = now_us + MINUTE;
    return minute;
}

void histogram_add(struct histogram *histogram, int64_t value_us, int64_t now_us)
{
    struct histogram_minute *minute = &histogram->minutes[histogram->current];
    if (G_UNLIKELY(now_us >= minute->ends_us))
        minute = begin_minute(histogram, now_us);
    value_us = MAX(value_us, 0);
    unsigned bucket = 0;
    while (bucket < HISTOGRAM_BOUNDS && value_us > histogram_bounds_us[bucket])
        bucket++;
    histogram->buckets[bucket]++;
    histogram->count++;
    histogram->total_us += (uint64_t)value_us;
    minute->count++;
    minute->total_us += (uint64_t)value_us;
    minute->max_us = MAX(minute->max_us, value_us);
    minute->bins[bin_of(value_us)]++;
}

struct histogram_recent histogram_read_recent(const struct histogram *histogram, int64_t now_us)
{
    struct histogram_recent recent = {0};
    const struct histogram_minute *fresh[HISTOGRAM_MINUTES];
    size_t fresh_count = 0;
    uint64_t total_us = 0;
    for (size_t i = 0; i < HISTOGRAM_MINUTES; i++) {
        const struct histogram_minute *minute = &histogram->minutes[i];
        if (now_us >= minute->ends_us + (HISTOGRAM_MINUTES - 1) * MINUTE)
            continue;
        fresh[fresh_count++] = minute;
        recent.count += minute->count;
        recent.max_us = MAX(recent.max_us, minute->max_us);
        total_us += minute->total_us;
    }
    if (!recent.count)
        return recent;
    recent.mean_us = (int64_t)(total_us / recent.count);

    const struct {
        unsigned percent;
        int64_t *value_us;
    } wanted[] = {{50, &recent.p50_us}, {90, &recent.p90_us}, {95, &recent.p95_us}, {99, &recent.p99_us}};
    uint64_t seen = 0;
    for (unsigned bin = 0, next = 0; next < G_N_ELEMENTS(wanted); bin++) {
        for (size_t i = 0; i < fresh_count; i++)
            seen += fresh[i]->bins[bin];
        for (; next < G_N_ELEMENTS(wanted) && seen * 100 >= recent.count * wanted[next].percent; next++)
            *wanted[next].value_us = MIN(upper_edge(bin), recent.max_us);
    }
    return recent;
}
