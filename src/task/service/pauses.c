#include "task/service/wiring.h"

#include "base/clock.h"
#include "task/core/queue.h"
#include "task/service/service.h"

struct pause_write {
    struct store_write write;
    char *entry;
    void (*stored)(const GError *, void *context);
    void *context;
};

static unsigned unstored;
static int64_t last_stored_us;

static char *metadata_name(const struct pool *pool)
{
    return g_strconcat("paused/", pool->name, NULL);
}

static void pause_stored(struct store_write *write, UNUSED enum write_result result)
{
    g_autofree struct pause_write *pause = CONTAINER_OF(write, struct pause_write, write);
    unstored--;
    last_stored_us = clock_steady_us();
    g_free(pause->entry);
    pause->stored(NULL, pause->context);
}

void tasks_pause(struct pool *pool, bool paused, void (*stored)(const GError *, void *context), void *context)
{
    g_autoptr(GError) error = NULL;
    if (!engine_can_write(&error)) {
        stored(error, context);
        return;
    }
    pool_set_paused(pool, paused);
    struct pause_write *pause = g_new(struct pause_write, 1);
    *pause = (struct pause_write){
        {.done = pause_stored, .must_persist = true}, metadata_name(pool), stored, context};
    write_add_metadata(&pause->write, pause->entry, paused ? "yes" : NULL);
    unstored++;
    store_write(engine.store, &pause->write);
}

bool pauses_changed_since(int64_t steady_us)
{
    return unstored || last_stored_us >= steady_us;
}

void pauses_follow_metadata(GHashTable *metadata)
{
    for (unsigned i = 0; i < pools_all()->len; i++) {
        struct pool *pool = pools_all()->pdata[i];
        g_autofree char *name = metadata_name(pool);
        pool_set_paused(pool, g_hash_table_contains(metadata, name));
    }
}

void pauses_forget(const struct pool *pool)
{
    g_autofree char *name = metadata_name(pool);
    QUEUE_CALL(engine.durable_queue, forget_metadata, name);
}
