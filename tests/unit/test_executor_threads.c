/* How an executor's threads start, look and end. */
#include "executor_rig.h"

static void idle_workers_leave_down_to_core_or_to_none(void **state UNUSED)
{
    rig_open(POOL(1, 3, 0));
    rig.options.keep_alive_ms = 5;
    resize(1, 3, 0);
    admit(1, 3);
    for (int i = 1; i <= 3; i++)
        finish(i);
    EVENTUALLY(rig.threads_ended == 2);
    assert_pool(1, 0, 0);

    rig.options.core_timeout = true;
    resize(1, 3, 0);
    EVENTUALLY(stats().pool_size == 0);
    admit(4, 4);
    assert_string_equal(started(4)->worker.name, "task-4");
    assert_int_equal(stats().largest_pool_size, 3);
    rig_close();
}

static void the_worker_that_was_busy_last_goes_first(void **state UNUSED)
{
    rig_open(POOL(0, 3, 0));
    admit(1, 3);
    for (int i = 1; i <= 3; i++)
        finish(i);
    assert_int_equal(stats().room, 3);
    admit(4, 4);
    /* A worker that has not gone to sleep yet may take the job instead, so give the others rounds to do so.
     */
    int number = 4;
    for (int streak = 0; streak < 20; number++) {
        assert_in_range(number, 0, PROBES - 2);
        finish(number);
        admit(number + 1, number + 1);
        streak = started(number + 1)->worker.serial == started(number)->worker.serial ? streak + 1 : 0;
    }
    rig_close();
}

static void new_thread_settings_replace_workers_between_jobs(void **state UNUSED)
{
    int own_nice = getpriority(PRIO_PROCESS, 0);
    rig_open(POOL(1, 1, 5, .nice = 19, .stack_bytes = 32 << 20));
    admit(1, 3);
    assert_int_equal(started(1)->nice, 19);
    assert_in_range(started(1)->stack_bytes, 32 << 20, 40 << 20);
    assert_int_equal(getpriority(PRIO_PROCESS, 0), own_nice);

    /* The old worker is the one that asks for its successor, which must not inherit its nice value. */
    rig.options.nice = 0;
    rig.options.thread_name_prefix = "a-very-long-executor-name-";
    resize(1, 1, 5);
    finish(1);
    assert_int_equal(started(2)->nice, own_nice);
    assert_string_equal(started(2)->worker.name, "a-very-long-executor-name-2");
    assert_string_equal(started(2)->kernel_name, "a-very-long-e-2");

    g_autofree char *endless = g_strnfill(200, 'x');
    rig.options.thread_name_prefix = endless;
    resize(1, 1, 5);
    finish(2);
    assert_true(g_str_has_suffix(started(3)->worker.name, "xx3"));
    assert_string_equal(started(3)->kernel_name, "xxxxxxxxxxxxxx3");
    rig_close();
}

static void each_executor_has_one_thread_and_more_when_the_limit_allows(void **state UNUSED)
{
    executor_limit_threads(2);
    rig_open(POOL(3, 3, 9));
    struct executor *other =
        executor_new(&POOL(2, 2, 9, .prestart = true), &(struct executor_hooks){.run = probe_run});
    admit(1, 3);
    assert_pool(1, 1, 2);
    executor_shutdown(other);
    executor_free(other);
    started(2);
    assert_pool(2, 2, 1);
    rig_close();
}

/* No address space holds such a stack. */
static void let_threads_start(bool allowed)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, (size_t)1 << (allowed ? 23 : 60));
    assert_int_equal(pthread_setattr_default_np(&attributes), 0);
    pthread_attr_destroy(&attributes);
}

static void work_without_a_thread_gets_one_when_the_system_relents(void **state UNUSED)
{
    rig_open(POOL(2, 2, 1));
    let_threads_start(false);
    assert_int_equal(execute(1), VERDICT_NO_THREAD);
    assert_true(executor_enqueue(rig.executor, job(1)));
    assert_pool(0, 0, 0);
    assert_int_equal(stats().deferred, 1);
    assert_int_equal(stats().rejected, 0);
    let_threads_start(true);
    assert_string_equal(started(1)->worker.name, "task-1");

    let_threads_start(false);
    admit(2, 2);
    assert_int_equal(execute(3), VERDICT_REJECTED);
    let_threads_start(true);
    started(2);
    rig_close();
}

struct branch {
    struct job job;
    int depth;
    int fan_out;
    sem_t done;
};

static struct executor *tree_pool;
static atomic_int branches_running;

static void run_branch(void *context, struct worker *worker, struct job *job)
{
    struct branch *branch = CONTAINER_OF(job, struct branch, job);
    int max_size = *(const int *)context;
    INVARIANT(++branches_running <= max_size);
    for (int i = 0; branch->depth > 0 && i < branch->fan_out; i++) {
        struct branch child = {.depth = branch->depth - 1, .fan_out = branch->fan_out};
        sem_init(&child.done, 0, 0);
        INVARIANT(executor_enqueue(tree_pool, &child.job));
        executor_expedite(tree_pool, &child.job);
        branches_running--;
        executor_step_aside(tree_pool, worker);
        sem_wait(&child.done);
        executor_rejoin(tree_pool, worker);
        INVARIANT(++branches_running <= max_size);
    }
    branches_running--;
}

static void end_branch(void *context UNUSED, struct worker *worker UNUSED, struct job *job)
{
    sem_post(&CONTAINER_OF(job, struct branch, job)->done);
}

static void grow_trees(struct executor_options options, int depth, int fan_out, uint64_t jobs_per_tree)
{
    struct executor_hooks hooks = {.context = &options.max_size, .run = run_branch, .after = end_branch};
    tree_pool = executor_new(&options, &hooks);
    struct branch roots[3];
    for (size_t i = 0; i < G_N_ELEMENTS(roots); i++) {
        roots[i] = (struct branch){.depth = depth, .fan_out = fan_out};
        sem_init(&roots[i].done, 0, 0);
        assert_true(executor_enqueue(tree_pool, &roots[i].job));
    }
    for (size_t i = 0; i < G_N_ELEMENTS(roots); i++)
        EVENTUALLY(sem_trywait(&roots[i].done) == 0);
    struct executor_stats totals;
    executor_read_stats(tree_pool, &totals);
    assert_int_equal(totals.completed, G_N_ELEMENTS(roots) * jobs_per_tree);
    assert_in_range(totals.largest_pool_size, 1, options.max_size);
    executor_shutdown(tree_pool);
    executor_free(tree_pool);
}

static void recursion_never_deadlocks_or_exceeds_max_size(void **state UNUSED)
{
    static const int limits[] = {1, 5, INT32_MAX};
    for (size_t i = 0; i < G_N_ELEMENTS(limits); i++) {
        executor_limit_threads(limits[i]);
        grow_trees(POOL(1, 1, INT32_MAX), 64, 1, 65);
        grow_trees(POOL(0, 1, 0), 5, 2, 63);
        grow_trees(POOL(1, 3, 1), 5, 2, 63);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(idle_workers_leave_down_to_core_or_to_none),
        cmocka_unit_test(the_worker_that_was_busy_last_goes_first),
        cmocka_unit_test(new_thread_settings_replace_workers_between_jobs),
        cmocka_unit_test(each_executor_has_one_thread_and_more_when_the_limit_allows),
        cmocka_unit_test(work_without_a_thread_gets_one_when_the_system_relents),
        cmocka_unit_test(recursion_never_deadlocks_or_exceeds_max_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
