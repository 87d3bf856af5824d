/* The distribution of a duration, in fixed memory. Zero it to start. One thread. */
#pragma once

#include "base/base.h"

struct histogram {
    uint64_t count;
    uint64_t total_us;
};

/* `now_us` is the steady clock: the maximum and the percentiles cover only the last few minutes. */
void histogram_add(struct histogram *histogram, int64_t value_us, int64_t now_us);
