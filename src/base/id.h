/*
 * Ids of tasks and batches: rising 63-bit integers, shown as 13 characters of Crockford's base 32.
 *
 *   42 bits: milliseconds since ID_EPOCH_MS | 13 bits: counter, which carries upwards | 8 bits: node
 *
 * The node is 0 on a single machine. 0 is never an id.
 */
#pragma once

#include "base/base.h"

#define ID_EPOCH_MS INT64_C(1704067200000)
#define ID_NODE_BITS 8
#define ID_COUNTER_BITS 13
#define ID_STEP (UINT64_C(1) << ID_NODE_BITS)
#define ID_TEXT_SIZE 14

/* Loop thread only. Later ids are above `floor` even if the clock has gone back. */
void id_start(unsigned node, uint64_t floor);
/* Loop thread only. The first of `count` ids that are ID_STEP apart. */
uint64_t id_take(size_t count);
/* Loop thread only. The most that ids have run ahead of the clock, as they do after it was set back. */
int64_t id_lead_ms(void);

/* When it was taken, in milliseconds on the wall clock. */
static inline int64_t id_instant(uint64_t id)
{
    return ID_EPOCH_MS + (int64_t)(id >> (ID_NODE_BITS + ID_COUNTER_BITS));
}

/* Returns `text`. */
char *id_format(uint64_t id, char text[ID_TEXT_SIZE]);
/* 0 if the text is no id. */
uint64_t id_parse(const char *text);
/* For sorting and searching ids, or structs that begin with one. */
int id_compare(const void *a, const void *b);
int id_compare_newest_first(const void *a, const void *b);
/* Makes the array if it is NULL. */
void ids_append(GArray **ids, uint64_t id);
void ids_sort_unique(GArray *ids, GCompareFunc compare);
