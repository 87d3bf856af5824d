#include "store/blob_cache.h"

#include <pthread.h>

struct entry {
    uint64_t key;
    unsigned users;
    pthread_mutex_t loading; /* guards `bytes` */
    GBytes *bytes;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards `entries` and every `users` */
static GHashTable *entries;

static void release(void *context)
{
    struct entry *entry = context;
    pthread_mutex_lock(&lock);
    bool unused = --entry->users == 0 && g_hash_table_remove(entries, &entry->key);
    pthread_mutex_unlock(&lock);
    if (unused) {
        g_bytes_unref(entry->bytes);
        g_free(entry);
    }
}

GBytes *blob_cache_get(uint64_t key, GBytes *(*load)(void *context), void *context)
{
    pthread_mutex_lock(&lock);
    entries = entries ?: g_hash_table_new(g_int64_hash, g_int64_equal);
    struct entry *entry =
        g_hash_table_lookup(entries, &key)
            ?: g_memdup2(&(struct entry){key, .loading = PTHREAD_MUTEX_INITIALIZER}, sizeof *entry);
    if (entry->users++ == 0)
        g_hash_table_insert(entries, &entry->key, entry);
    pthread_mutex_unlock(&lock);

    pthread_mutex_lock(&entry->loading);
    GBytes *bytes = entry->bytes = entry->bytes ?: load(context);
    pthread_mutex_unlock(&entry->loading);
    if (bytes)
        return g_bytes_new_with_free_func(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), release,
                                          entry);
    release(entry);
    return NULL;
}
