#include "daemon/engine.h"

#include "pool/tuning.h"
#include "schedule/schedule.h"
#include "task/attempt/run.h"
#include "task/cluster/cluster.h"
#include "task/core/dispatch.h"
#include "task/core/memory.h"
#include "task/core/task_type.h"
#include "task/local/local.h"
#include "task/query/batch.h"
#include "task/query/lookup.h"
#include "task/service/submit.h"
#include "task/service/wiring.h"

#define ASYNC_WORK_WAIT_US 2000000

static void store_changed(void)
{
    struct store_status status;
    store_read_status(engine.store, &status);
    engine.unwritable = status.problem;
    engine_update_hold();
}

static void pool_changed(struct pool *pool)
{
    /* Nobody could resume such a pool, so its tasks would never drain. */
    if (pool->superseded || (pool->paused && (pool->retired || engine.stopping)))
        dispatch_reconsider(pool, NULL);
    if (pool->paused && pool->retired)
        pauses_forget(pool);
    cluster_publish();
    cluster_look_for_work();
}

static bool metadata_changed(GHashTable *metadata, int64_t asked_us)
{
    cascades_follow_metadata(metadata);
    if (pauses_changed_since(asked_us))
        return false;
    pauses_follow_metadata(metadata);
    return true;
}

static void connect_parts(bool shared)
{
    task_observer *const observers[] = {local_observe,     batches_observe,      failure_log_observe,
                                        waiters_observe,   stopping_observe,     cluster_observe,
                                        schedules_observe, step_children_observe};
    for (size_t i = 0; i < G_N_ELEMENTS(observers); i++)
        task_observe(observers[i]);
    struct pool_hooks hooks = run_pool_hooks(&child_operations);
    hooks.changed = pool_changed;
    hooks.check = shared ? cluster_check_pool : NULL;
    pools_start(&hooks);
}

static bool recover(bool shared, GHashTable *metadata, GError **error)
{
    g_autoptr(GHashTable) slots = slots_open(engine.settings->state_dir, error);
    if (!slots || !(shared ? cluster_recover(slots, error) : local_recover(slots, metadata, error)))
        return false;
    slots_release_all(slots);
    return !shared || cluster_start(metadata_changed, error);
}

static void follow_settings(void)
{
    /* Types first: a task that moves off a removed executor goes where its type now says. */
    task_types_follow_settings();
    pools_configure(engine.settings);
    engine_plugins_changed();
}

bool engine_start(const struct settings *settings, struct store *store, GError **error)
{
    bool shared = settings->store.url != NULL;
    /* Nothing starts until every recovered task is back in its turn. */
    engine = (struct engine){settings_ref(settings), store, &local_queue,
                             shared ? &cluster_queue : &local_queue, .recovering = 1};
    g_autoptr(GHashTable) metadata = store_get_metadata(store, error);
    uint64_t revision = 0;
    g_autoptr(GPtrArray) schedules =
        metadata ? store_get_schedules(store, &revision, &(bool){0}, error) : NULL;
    if (!schedules || !schedules_load(schedules, error))
        return false;
    store_configure(store, &settings->store);
    connect_parts(shared);
    engine_update_hold();
    follow_settings();
    pauses_follow_metadata(metadata);
    if (!recover(shared, metadata, error))
        return false;
    cascades_follow_metadata(metadata);
    engine.recovering--;
    store_watch(store, store_changed);
    store_changed();
    cluster_follow_schedules(revision, schedules_follow);
    retry_divert(schedules_take_retry);
    schedules_configure();
    return true;
}

static bool lacks_handler(struct job *job)
{
    return !job_task(job)->class->type->offered;
}

void engine_plugins_changed(void)
{
    bool any_lost = task_types_follow_plugins();
    for (unsigned i = 0; any_lost && i < pools_all()->len; i++)
        dispatch_reconsider(pools_all()->pdata[i], lacks_handler);
    local_follow_types();
    typos_warn_soon();
    cluster_publish();
}

void engine_configure(const struct settings *settings)
{
    const struct settings *former = engine.settings;
    engine.settings = settings_ref(settings);
    follow_settings();
    schedules_configure();
    stopping_follow_settings();
    memory_prune();
    settings_unref(former);
}

static bool has_async_work(void)
{
    return engine.async_pending;
}

bool engine_close(void)
{
    tuning_stop();
    bool quiet = loop_turn_while(has_async_work, ASYNC_WORK_WAIT_US);
    schedules_close();
    failure_log_flush();
    local_close();
    memory_close();
    bool idle = !table_count(false, STAGE_POOL) && !table_count(true, STAGE_POOL) && pools_close();
    cluster_close();
    return idle && quiet;
}
