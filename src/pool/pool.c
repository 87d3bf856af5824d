#include "pool/pool.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "pool/tuning.h"

#define LOGGER "taskd.executor"
#define CLOSE_WAIT_US 2000000

static struct pool_hooks hooks;
#define POOLS_COMPARED 8

static const struct settings *in_force;
static GPtrArray *pools;
static GHashTable *by_name;
static unsigned undrained; /* superseded pools too */
static bool held;
static bool closing;

const GPtrArray *pools_all(void)
{
    return pools;
}

const struct settings *pools_settings(void)
{
    return in_force;
}

struct pool *pool_find(const char *name)
{
    /* Each task asks several times, nearly always with the interned name. */
    for (unsigned i = 0; i < MIN(pools->len, POOLS_COMPARED); i++)
        if (((struct pool *)pools->pdata[i])->name == name)
            return pools->pdata[i];
    return g_hash_table_lookup(by_name, name);
}

bool pool_is_held(const struct pool *pool)
{
    return pool->settings.durable && held;
}

bool pool_can_reject(const struct pool *pool)
{
    return pool->settings.options.queue_capacity < INT32_MAX && pool->settings.options.policy != POLICY_DEFER;
}

static void update_pause(struct pool *pool)
{
    executor_pause(pool->executor, pool->paused || pool_is_held(pool));
    tuning_notice_arrival(pool);
}

void pools_hold(bool hold)
{
    held = hold;
    for (unsigned i = 0; i < pools->len; i++)
        update_pause(pools->pdata[i]);
}

void pool_set_paused(struct pool *pool, bool paused)
{
    if (pool->paused == paused)
        return;
    pool->paused = paused;
    update_pause(pool);
    hooks.changed(pool);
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

static void unlist(struct pool *pool)
{
    g_ptr_array_remove(pools, pool);
    g_hash_table_remove(by_name, pool->name);
}

static void drained(struct message *message)
{
    struct pool *pool = CONTAINER_OF(message, struct pool, terminated);
    if (pool->uncork.pending) {
        loop_later(message);
        return;
    }
    if (!closing)
        log_info("executor %s has drained and is gone", pool->name);
    if (!pool->superseded)
        unlist(pool);
    undrained--;
    executor_free(pool->executor);
    hooks.freed(pool);
    g_free(pool->tuning);
    g_free(pool);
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
    pool->uncork.deliver = uncork;
    pool->terminated.deliver = drained;
    take_settings(pool, settings);
    hooks.created(pool);
    hooks.executor.context = pool;
    pool->executor = executor_new(&pool->settings.options, &hooks.executor);
    g_ptr_array_add(pools, pool);
    g_hash_table_insert(by_name, (char *)pool->name, pool);
    undrained++;
    return pool;
}

void pools_start(const struct pool_hooks *given)
{
    hooks = *given;
    hooks.executor.terminated = on_terminated;
    pools = g_ptr_array_new();
    by_name = g_hash_table_new(g_str_hash, g_str_equal);
}

void pools_configure(const struct settings *settings)
{
    in_force = settings;
    executor_limit_threads(settings->limits.threads);
    for (unsigned i = 0; i < settings->executors->len; i++) {
        const struct executor_settings *wanted = settings->executors->pdata[i];
        struct pool *pool = pool_find(wanted->name);
        if (pool && pool->retired) {
            pool->superseded = true;
            unlist(pool);
            hooks.changed(g_steal_pointer(&pool));
        }
        if (pool) {
            take_settings(pool, wanted);
            executor_configure(pool->executor, &pool->settings.options);
        }
        update_pause(pool ?: pool_new(wanted));
    }
    for (unsigned i = 0; i < pools->len; i++) {
        struct pool *pool = pools->pdata[i];
        if (pool->retired || settings_executor(settings, pool->name))
            continue;
        pool->retired = true;
        executor_shutdown(pool->executor);
        hooks.changed(pool);
    }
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
    if (hooks.check && !hooks.check(pool, &options, error))
        return false;
    if (sizes->core_size >= 0)
        pool->overrides.core_size = sizes->core_size;
    if (sizes->max_size >= 0)
        pool->overrides.max_size = sizes->max_size;
    if (sizes->queue_capacity >= 0)
        pool->overrides.queue_capacity = sizes->queue_capacity;
    pool->settings.options = options;
    executor_configure(pool->executor, &options);
    tuning_notice_arrival(pool);
    hooks.changed(pool);
    return true;
}

bool pool_reset_sizes(struct pool *pool, GError **error)
{
    if (!pool_resize(pool, &pool->configured, error))
        return false;
    pool->overrides = (struct pool_sizes){-1, -1, -1};
    return true;
}

struct head_wait {
    int64_t longest_us;
    int heads_left; /* of the executor's three queues */
};

static bool read_wait(struct job *job, void *context)
{
    struct head_wait *wait = context;
    wait->longest_us = MAX(wait->longest_us, clock_steady_us() - hooks.ready_since_us(job));
    return --wait->heads_left;
}

int64_t pool_head_wait_us(struct pool *pool)
{
    struct head_wait wait = {0, 3};
    executor_look_ahead(pool->executor, read_wait, &wait);
    return wait.longest_us;
}

static bool any_pool_is_left(void)
{
    return undrained;
}

bool pools_close(void)
{
    closing = true;
    for (unsigned i = 0; i < pools->len; i++)
        executor_shutdown(((struct pool *)pools->pdata[i])->executor);
    return loop_turn_while(any_pool_is_left, CLOSE_WAIT_US);
}
