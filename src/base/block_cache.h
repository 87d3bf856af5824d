/*
 * Freed blocks of one size, kept for reuse by any thread. It is for objects that every task needs and that
 * are too large for glibc's per-thread cache: each malloc of those would first merge all the small free
 * chunks.
 */
#pragma once

#include <pthread.h>

#include "base/base.h"

/* Static, with `size` and `limit` set. */
struct block_cache {
    size_t size;
    unsigned limit;       /* of the blocks that it keeps */
    pthread_mutex_t lock; /* guards the rest */
    unsigned count;
    void *first;
};

/* The block is not zeroed. */
void *block_cache_take(struct block_cache *cache);
void block_cache_return(struct block_cache *cache, void *block);
