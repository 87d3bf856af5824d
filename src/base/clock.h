/* Spans are measured on the monotonic clock; only instants that users see use the wall clock. */
#pragma once

#include "base/base.h"

static inline int64_t clock_steady_us(void)
{
    return g_get_monotonic_time();
}

static inline int64_t clock_wall_ms(void)
{
    return g_get_real_time() / 1000;
}

static inline struct timespec timespec_from_us(int64_t microseconds)
{
    return (struct timespec){microseconds / G_USEC_PER_SEC, microseconds % G_USEC_PER_SEC * 1000};
}

#define INSTANT_TEXT_SIZE sizeof "2027-01-02T10:00:00.000Z"

/* Returns `text`. */
char *instant_format(int64_t wall_ms, char text[INSTANT_TEXT_SIZE]);
/* ISO 8601 with an offset or Z. */
bool instant_parse(const char *text, int64_t *wall_ms, GError **error);
