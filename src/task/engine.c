#include "task/engine.h"

#include "base/clock.h"
#include "base/id.h"
#include "task/cluster.h"
#include "task/failure_log.h"
#include "task/gates.h"
#include "task/limits.h"
#include "task/memory.h"
#include "task/recovery.h"
#include "task/schedule.h"
#include "task/state.h"
#include "task/tuning.h"

#define ERRAND_WAIT_US 2000000

static void store_changed(void)
{
    struct store_status status;
    store_read_status(engine.store, &status);
    engine.unwritable = status.problem;
    pools_update_holds();
}

bool engine_start(const struct settings *settings, struct store *store, GError **error)
{
    /* Nothing starts until every recovered task stands in its place. */
    engine = (struct engine){settings_ref(settings), store, store_is_shared(store), .recovering = 1};
    g_autoptr(GHashTable) notes = store_get_notes(store, error);
    if (!notes)
        return false;
    kinds_follow_settings();
    pools_configure();
    kinds_update();
    pools_follow_notes(notes);
    if (!engine.shared)
        limits_restore(notes);
    if (!recovery_run(notes, error) || (engine.shared && !cluster_start(error)))
        return false;
    engine.recovering--;
    store_watch(store, store_changed);
    store_changed();
    schedules_start(notes);
    return true;
}

void engine_plugins_changed(void)
{
    kinds_update();
    if (engine.shared)
        cluster_publish();
}

void engine_configure(const struct settings *settings)
{
    const struct settings *former = engine.settings;
    engine.settings = settings_ref(settings);
    /* Types first: a task that moves off a removed executor goes where its type now says. */
    kinds_follow_settings();
    pools_configure();
    engine_plugins_changed();
    schedules_configure();
    memory_prune();
    settings_unref(former);
}

void engine_notes_changed(GHashTable *notes)
{
    pools_follow_notes(notes);
    schedules_follow_notes(notes);
}

static bool has_errands(void)
{
    return engine.errands;
}

bool engine_close(void)
{
    tuning_stop();
    bool quiet = loop_turn_while(has_errands, ERRAND_WAIT_US);
    failure_log_flush();
    gates_close();
    kinds_close();
    memory_close();
    bool idle = !table_count(false, STAGE_POOL) && !table_count(true, STAGE_POOL) && pools_close();
    if (engine.shared)
        cluster_close();
    return idle && quiet;
}

static void add_counts(struct engine_stats *stats, bool durable)
{
    for (enum stage stage = STAGE_PARENTS; stage < STAGE_FINAL; stage++) {
        enum task_state state = stage == STAGE_TIME   ? STATE_SCHEDULED
                                : stage >= STAGE_POOL ? STATE_RUNNING
                                                      : STATE_WAITING;
        stats->unfinished[state] += table_count(durable, stage);
    }
    for (unsigned i = 0; i < pools_all()->len; i++) {
        const struct pool *pool = pools_all()->pdata[i];
        if (pool->settings.durable != durable)
            continue;
        struct executor_stats counts;
        executor_read_stats(pool->executor, &counts);
        stats->unfinished[STATE_QUEUED] += counts.queued;
        stats->unfinished[STATE_WAITING] += counts.deferred;
        stats->unfinished[STATE_RUNNING] -=
            MIN((uint64_t)(counts.queued + counts.deferred), stats->unfinished[STATE_RUNNING]);
    }
}

void engine_read_stats(struct engine_stats *stats)
{
    *stats = (struct engine_stats){.memory_bytes = memory_in_use()};
    const struct task *oldest = table_oldest_unfinished();
    if (oldest)
        stats->oldest_age_ms =
            MAX(clock_wall_ms() - ID_EPOCH_MS - (int64_t)(oldest->id >> (ID_NODE_BITS + ID_COUNTER_BITS)), 0);
    add_counts(stats, false);
    if (engine.shared)
        cluster_add_stats(stats);
    else
        add_counts(stats, true);
}
