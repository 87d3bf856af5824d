/* target-wait on a real executor and loop, with the machine and the rest of the task layer played by the
 * test. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <semaphore.h>

#include "metrics/machine.h"
#include "pool/tuning.h"

#define JOBS 6
#define PATIENCE_US 60000000
#define SEVERAL_TICKS_US 350000

static GPtrArray *pools;
static double idle_cores;
static sem_t released;

const GPtrArray *pools_all(void)
{
    return pools;
}

const struct settings *pools_settings(void)
{
    static const struct settings settings = {.cores = 64};
    return &settings;
}

int64_t pool_head_wait_us(struct pool *pool)
{
    return pool->settings.target_wait_ms * 2000;
}

struct machine_sample machine_read(int64_t fresh_us UNUSED)
{
    return (struct machine_sample){0};
}

double machine_idle_cores(const struct machine_sample *before UNUSED,
                          const struct machine_sample *after UNUSED)
{
    return idle_cores;
}

static void block(void *context UNUSED, struct worker *worker UNUSED, struct job *job UNUSED)
{
    sem_wait(&released);
}

static struct executor_stats stats_of(const struct pool *pool)
{
    struct executor_stats stats;
    executor_read_stats(pool->executor, &stats);
    return stats;
}

static void the_timer_adds_threads_while_cpu_is_idle_and_stops_with_the_queue(void **state UNUSED)
{
    static struct pool pool = {
        .settings = {.target_wait_ms = 10,
                     .options = {.core_size = 1,
                                 .max_size = 50,
                                 .queue_capacity = 50,
                                 .keep_alive_ms = 60000,
                                 .thread_name_prefix = "t-"}},
    };
    struct job jobs[JOBS] = {0};
    loop_open();
    sem_init(&released, 0, 0);
    pool.executor = executor_new(&pool.settings.options, &(struct executor_hooks){.run = block});
    pools = g_ptr_array_new();
    g_ptr_array_add(pools, &pool);
    for (int i = 0; i < JOBS; i++)
        assert_true(executor_enqueue(pool.executor, &jobs[i]));
    tuning_notice_arrival(&pool);

    for (int tick = 0; tick < 2; tick++)
        assert_true(loop_turn(PATIENCE_US));
    assert_int_equal(stats_of(&pool).pool_size, 1);

    idle_cores = 64;
    while (stats_of(&pool).deferred)
        assert_true(loop_turn(PATIENCE_US));
    assert_int_equal(stats_of(&pool).pool_size, JOBS);
    loop_turn(SEVERAL_TICKS_US);
    assert_false(loop_turn(SEVERAL_TICKS_US));

    for (int i = 0; i < JOBS; i++)
        sem_post(&released);
    executor_shutdown(pool.executor);
    executor_free(pool.executor);
    tuning_stop();
    loop_close();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_timer_adds_threads_while_cpu_is_idle_and_stops_with_the_queue),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
