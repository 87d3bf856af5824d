#include "base/block_cache.h"

#include <sanitizer/asan_interface.h>

void *block_cache_take(struct block_cache *cache)
{
    pthread_mutex_lock(&cache->lock);
    void **block = cache->first;
    if (block) {
        cache->first = *block;
        cache->count--;
        ASAN_UNPOISON_MEMORY_REGION(block, cache->size);
    }
    pthread_mutex_unlock(&cache->lock);
    return block ?: g_malloc(cache->size);
}

void block_cache_return(struct block_cache *cache, void *block)
{
    pthread_mutex_lock(&cache->lock);
    if (cache->count < cache->limit) {
        /* The link stays readable, or LeakSanitizer would not follow it. */
        ASAN_POISON_MEMORY_REGION((void **)block + 1, cache->size - sizeof block);
        *(void **)block = cache->first;
        cache->first = g_steal_pointer(&block);
        cache->count++;
    }
    pthread_mutex_unlock(&cache->lock);
    g_free(block);
}
