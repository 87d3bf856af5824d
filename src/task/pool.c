#include "task/pools.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "task/cluster.h"
#include "task/gates.h"
#include "task/outcome.h"
#include "task/read_ahead.h"
#include "task/run.h"
#include "task/state.h"
#include "task/tuning.h"

#define LOGGER "taskd.executor"
#define PAUSE_NOTE "paused/"
#define CLOSE_WAIT_US 2000000

static GPtrArray *pools;
/* Retired pools whose name has been given to a new one while they drain. */
static GSList *superseded;

const GPtrArray *pools_all(void)
{
    return pools;
}

struct pool *pool_find(const char *name)
{
    /* The task layer's own names are interned. */
    for (unsigned i = 0; i < pools->len; i++)
        if (((struct pool *)pools->pdata[i])->name == name)
            return pools->pdata[i];
    for (unsigned i = 0; i < pools->len; i++)
        if (g_str_equal(((struct pool *)pools->pdata[i])->name, name))
            return pools->pdata[i];
    return NULL;
}

bool pool_is_held(const struct pool *pool)
{
    return pool->settings.durable && (engine.unwritable || engine.recovering);
}

static bool any_job(UNUSED struct job *job)
{
    return true;
}

static void update_pause(struct pool *pool)
{
    executor_pause(pool->executor, pool->paused || pool_is_held(pool));
    /* Nobody could resume it, so its tasks would never drain. */
    if (pool->paused && (pool->retired || engine.stopping))
        gates_reconsider(pool, any_job);
    tuning_notice_arrival(pool);
}

void pools_update_holds(void)
{
    for (unsigned i = 0; i < pools->len; i++)
        update_pause(pools->pdata[i]);
}

static void uncork(struct message *message)
{
    struct pool *pool = CONTAINER_OF(message, struct pool, uncork);
    executor_uncork(pool->executor);
    tuning_notice_arrival(pool);
}

void pool_notice_arrival(struct pool *pool)
{
    pool->arrivals++;
    if (!pool->uncork.pending) {
        executor_cork(pool->executor);
        loop_later(&pool->uncork);
    }
}

static void pool_free(struct pool *pool)
{
    executor_free(pool->executor);
    timer_stop(&pool->period);
    read_ahead_free(pool->read_ahead);
    g_free(pool->tuning);
    g_free(pool);
}

static void drained(struct message *message)
{
    struct pool *pool = CONTAINER_OF(message, struct pool, terminated);
    if (pool->uncork.pending) {
        loop_later(message);
        return;
    }
    if (!engine.stopped)
        log_info("executor %s has drained and is gone", pool->name);
    g_ptr_array_remove(pools, pool);
    superseded = g_slist_remove(superseded, pool);
    pool_free(pool);
}

static void on_terminated(void *context)
{
    loop_post(&((struct pool *)context)->terminated);
}

static struct executor_options with_sizes(struct executor_options options, const struct pool_sizes *sizes)
{
    if (sizes->core_size >= 0)
        options.core_size = sizes->core_size;
    if (sizes->max_size >= 0)
        options.max_size = sizes->max_size;
    if (sizes->queue_capacity >= 0)
        options.queue_capacity = sizes->queue_capacity;
    return options;
}

static void take_settings(struct pool *pool, const struct executor_settings *settings)
{
    const struct executor_options *options = &settings->options;
    struct pool_sizes *overrides = &pool->overrides;
    if (options->core_size != pool->configured.core_size)
        overrides->core_size = -1;
    if (options->max_size != pool->configured.max_size)
        overrides->max_size = -1;
    if (options->queue_capacity != pool->configured.queue_capacity)
        overrides->queue_capacity = -1;
    struct executor_options mixed = with_sizes(*options, overrides);
    if (mixed.core_size > mixed.max_size) {
        log_warn("executor %s drops its size overrides, which do not fit the new configuration", pool->name);
        overrides->core_size = overrides->max_size = -1;
    }
    pool->configured = (struct pool_sizes){options->core_size, options->max_size, options->queue_capacity};
    pool->settings = *settings;
    pool->settings.options = with_sizes(*options, overrides);
    /* A retired pool outlives the settings that it came from. */
    pool->settings.options.thread_name_prefix = g_intern_string(options->thread_name_prefix);
}

static struct pool *pool_new(const struct executor_settings *settings)
{
    struct pool *pool = g_new0(struct pool, 1);
    pool->name = settings->name;
    pool->overrides = (struct pool_sizes){-1, -1, -1};
    pool->read_ahead = read_ahead_new();
    pool->uncork.deliver = uncork;
    pool->terminated.deliver = drained;
    take_settings(pool, settings);
    struct executor_hooks hooks = {pool, .run = run_perform, .after = run_report,
                                   .thread_ends = run_thread_ends, .terminated = on_terminated};
    pool->executor = executor_new(&pool->settings.options, &hooks);
    g_ptr_array_add(pools, pool);
    return pool;
}

static void set_pause_note(struct pool *pool, const char *text)
{
    g_autofree char *name = g_strconcat(PAUSE_NOTE, pool->name, NULL);
    note_write(name, text);
}

void pools_configure(void)
{
    const struct settings *settings = engine.settings;
    if (!pools)
        pools = g_ptr_array_new();
    executor_limit_threads(settings->limits.threads);
    for (unsigned i = 0; i < settings->executors->len; i++) {
        const struct executor_settings *wanted = settings->executors->pdata[i];
        struct pool *pool = pool_find(wanted->name);
        if (pool && !pool->retired) {
            take_settings(pool, wanted);
            executor_configure(pool->executor, &pool->settings.options);
            continue;
        }
        if (pool) {
            g_ptr_array_remove(pools, pool);
            superseded = g_slist_prepend(superseded, pool);
        }
        update_pause(pool_new(wanted));
        if (pool)
            gates_reconsider(pool, any_job);
    }
    for (unsigned i = 0; i < pools->len; i++) {
        struct pool *pool = pools->pdata[i];
        if (pool->retired || settings_executor(settings, pool->name))
            continue;
        pool->retired = true;
        executor_shutdown(pool->executor);
        if (pool->paused && !engine.shared)
            set_pause_note(pool, NULL);
    }
    pools_update_holds();
}

bool pool_resize(struct pool *pool, const struct pool_sizes *sizes, GError **error)
{
    struct executor_options options = with_sizes(pool->settings.options, sizes);
    if (pool->retired)
        return error_set(error, ERROR_CONFLICT, "executor %s has left the configuration and is draining",
                         pool->name);
    if (options.max_size < MAX(options.core_size, 1))
        return error_set(
            error, ERROR_INVALID,
            "maxSize (%d) must be at least 1 and at least coreSize (%d); set both in one request",
            options.max_size, options.core_size);
    if (engine.shared && pool->settings.durable && options.queue_capacity == 0)
        return error_set(error, ERROR_INVALID,
                         "in a cluster a durable executor needs a queueCapacity above 0");
    if (sizes->core_size >= 0)
        pool->overrides.core_size = sizes->core_size;
    if (sizes->max_size >= 0)
        pool->overrides.max_size = sizes->max_size;
    if (sizes->queue_capacity >= 0)
        pool->overrides.queue_capacity = sizes->queue_capacity;
    pool->settings.options = options;
    executor_configure(pool->executor, &options);
    tuning_notice_arrival(pool);
    if (engine.shared)
        cluster_publish();
    return true;
}

static void set_paused(struct pool *pool, bool paused)
{
    if (pool->paused == paused)
        return;
    pool->paused = paused;
    update_pause(pool);
    if (engine.shared)
        cluster_look_for_work();
}

struct pausing {
    struct store_write write;
    char *note;
    void (*stored)(const GError *, void *context);
    void *context;
};

static unsigned pausings;
static int64_t pause_stored_us;

static void pause_stored(struct store_write *write, UNUSED enum write_result result)
{
    g_autofree struct pausing *pausing = CONTAINER_OF(write, struct pausing, write);
    pausings--;
    pause_stored_us = clock_steady_us();
    g_free(pausing->note);
    pausing->stored(NULL, pausing->context);
}

void pool_pause(struct pool *pool, bool paused, void (*stored)(const GError *, void *context), void *context)
{
    g_autoptr(GError) error = NULL;
    if (!engine_can_write(&error)) {
        stored(error, context);
        return;
    }
    set_paused(pool, paused);
    struct pausing *pausing = g_new(struct pausing, 1);
    *pausing = (struct pausing){
        {.done = pause_stored, .insists = true}, g_strconcat(PAUSE_NOTE, pool->name, NULL), stored, context};
    struct change *change = write_add(&pausing->write, CHANGE_NOTE);
    change->name = pausing->note;
    change->text = paused ? "yes" : NULL;
    pausings++;
    store_write(engine.store, &pausing->write);
}

bool pools_paused_since(int64_t steady_us)
{
    return pausings || pause_stored_us >= steady_us;
}

void pools_follow_notes(GHashTable *notes)
{
    for (unsigned i = 0; i < pools->len; i++) {
        struct pool *pool = pools->pdata[i];
        g_autofree char *name = g_strconcat(PAUSE_NOTE, pool->name, NULL);
        set_paused(pool, g_hash_table_contains(notes, name));
    }
}

static void read_wait(struct job *job, void *context)
{
    int64_t *longest_us = context;
    *longest_us = MAX(*longest_us, clock_steady_us() - CONTAINER_OF(job, struct task, job)->time);
}

int64_t pool_head_wait_us(struct pool *pool)
{
    int64_t wait_us = 0;
    executor_peek(pool->executor, read_wait, &wait_us);
    return wait_us;
}

static bool is_claimed_job(struct job *job)
{
    return task_is_claimed(CONTAINER_OF(job, struct task, job));
}

void task_give_back_queued(struct pool *pool)
{
    g_autoptr(GPtrArray) jobs = executor_remove_if(pool->executor, is_claimed_job);
    for (unsigned i = 0; i < jobs->len; i++)
        task_give_back(CONTAINER_OF(jobs->pdata[i], struct task, job));
}

static bool any_pool_is_left(void)
{
    return pools->len || superseded;
}

bool pools_close(void)
{
    for (unsigned i = 0; i < pools->len; i++)
        g_ptr_array_unref(executor_shutdown_now(((struct pool *)pools->pdata[i])->executor));
    return loop_turn_while(any_pool_is_left, CLOSE_WAIT_US);
}
