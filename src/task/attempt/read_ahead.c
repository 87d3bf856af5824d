#include "task/attempt/run.h"

#include <pthread.h>

#include "task/core/state.h"

#define TASKS_MAX 128
#define BYTES_MAX ((size_t)256 << 10)

struct read_ahead {
    pthread_mutex_t lock; /* held during a read, so that the other threads wait for it and do not repeat it */
    /* By id. The older read is kept for threads that had taken their task when the newer one was made. */
    GHashTable *newer;
    GHashTable *older;
};

struct wanted {
    uint64_t ids[TASKS_MAX];
    size_t count;
    size_t seen;
};

void read_ahead_open(struct pool *pool)
{
    pool->read_ahead = g_new(struct read_ahead, 1);
    *pool->read_ahead = (struct read_ahead){
        PTHREAD_MUTEX_INITIALIZER,
        g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, (GDestroyNotify)record_free),
        g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, (GDestroyNotify)record_free),
    };
}

void read_ahead_close(struct pool *pool)
{
    g_hash_table_unref(pool->read_ahead->newer);
    g_hash_table_unref(pool->read_ahead->older);
    g_free(pool->read_ahead);
}

static struct record *take(struct read_ahead *ahead, uint64_t id)
{
    void *record = NULL;
    if (!g_hash_table_steal_extended(ahead->newer, &id, NULL, &record))
        g_hash_table_steal_extended(ahead->older, &id, NULL, &record);
    return record;
}

static bool want(struct job *job, void *context)
{
    const struct task *task = job_task(job);
    struct wanted *wanted = context;
    if (task->pristine && !task->record)
        wanted->ids[wanted->count++] = task->id;
    return ++wanted->seen < TASKS_MAX - 1;
}

static void refill(struct pool *pool, uint64_t first)
{
    struct read_ahead *ahead = pool->read_ahead;
    struct wanted wanted = {{first}, .count = 1};
    executor_look_ahead(pool->executor, want, &wanted);
    GPtrArray *read = store_get_ahead(engine.store, wanted.ids, wanted.count, BYTES_MAX, NULL);
    if (!read)
        return;
    GHashTable *emptied = ahead->older;
    g_hash_table_remove_all(emptied);
    ahead->older = ahead->newer;
    ahead->newer = emptied;
    g_autofree struct record **records = (struct record **)g_ptr_array_steal(read, &wanted.count);
    g_ptr_array_unref(read);
    for (size_t i = 0; i < wanted.count; i++)
        g_hash_table_replace(ahead->newer, &records[i]->id, records[i]);
}

struct record *read_ahead_get(struct pool *pool, const struct task *task, GError **error)
{
    struct read_ahead *ahead = pool->read_ahead;
    struct record *record = NULL;
    if (task->pristine) {
        pthread_mutex_lock(&ahead->lock);
        if (!(record = take(ahead, task->id))) {
            refill(pool, task->id);
            record = take(ahead, task->id);
        }
        pthread_mutex_unlock(&ahead->lock);
    }
    return record ?: store_get(engine.store, task->id, PARTS_TO_RUN, error);
}
