/*
 * Sets of ids as bitmaps. A span is 64 neighbouring ids, and an index row has a bit for each of them. Tasks
 * come and go in runs, so an index costs a few rows for each commit instead of one for each task.
 */
#pragma once

#include "base/id.h"

#define SPAN_SHIFT (ID_NODE_BITS + 6)

static inline uint64_t span_of(uint64_t id)
{
    return id >> SPAN_SHIFT;
}

static inline uint64_t span_bit(uint64_t id)
{
    return UINT64_C(1) << ((id >> ID_NODE_BITS) % 64);
}

static inline uint64_t span_first_id(uint64_t span, uint64_t bits)
{
    return span << SPAN_SHIFT | (uint64_t)__builtin_ctzll(bits) << ID_NODE_BITS;
}

static inline uint64_t span_last_id(uint64_t span, uint64_t bits)
{
    return span << SPAN_SHIFT | (uint64_t)(63 - __builtin_clzll(bits)) << ID_NODE_BITS;
}

/* Removes the lowest run of neighbouring bits, and returns it. */
static inline uint64_t span_take_run(uint64_t *bits)
{
    uint64_t run = *bits & ~(*bits + (*bits & -*bits));
    *bits &= ~run;
    return run;
}
