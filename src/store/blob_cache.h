/* Large values in memory: one copy of each, for as long as any thread holds it. */
#pragma once

#include "base/base.h"

/* Calls `load` only if nobody holds the value of `key`. NULL if that gives NULL. */
GBytes *blob_cache_get(uint64_t key, GBytes *(*load)(void *context), void *context);
