/* Seeded random histories: the queue and the pool beside simple models, and many threads at once. */
#include "executor_rig.h"

#include <string.h>

/* The model of a queue: job numbers in running order. */
struct line {
    int numbers[PROBES];
    int length;
};

static void line_add(struct line *line, int number, bool before_equals)
{
    int64_t priority = (int64_t)job(number)->priority + before_equals;
    int at = line->length++;
    for (; at > 0 && job(line->numbers[at - 1])->priority < priority; at--)
        line->numbers[at] = line->numbers[at - 1];
    line->numbers[at] = number;
}

static int line_take(struct line *line, int at)
{
    int number = line->numbers[at];
    memmove(&line->numbers[at], &line->numbers[at + 1], (size_t)(--line->length - at) * sizeof(int));
    return number;
}

/* Its position, or -1. */
static int line_victim(const struct line *line)
{
    int best = -1;
    for (int at = 0; at < line->length; at++) {
        const struct job *candidate = job(line->numbers[at]);
        if (candidate->evictable && (best < 0 || candidate->priority < job(line->numbers[best])->priority))
            best = at;
    }
    return best;
}

static GRand *dice;

static int roll(int sides)
{
    return g_rand_int_range(dice, 0, sides);
}

static void dress(int number)
{
    static const int32_t priorities[] = {0, 0, 0, 1, -1, 7, INT32_MAX, INT32_MIN};
    *job(number) =
        (struct job){.priority = priorities[roll(G_N_ELEMENTS(priorities))], .evictable = roll(3) > 0};
}

static void the_queue_matches_a_sorted_array(void **state UNUSED)
{
    for (int round = 0; round < 100; round++) {
        struct job_queue queue = {0};
        struct line line = {0};
        for (int next = 0; next < PROBES || line.length > 0;) {
            if (next < PROBES && (line.length == 0 || roll(2))) {
                bool front = roll(4) == 0;
                dress(next);
                (front ? job_queue_push_front : job_queue_push)(&queue, job(next));
                line_add(&line, next++, front);
            } else if (roll(2)) {
                assert_ptr_equal(job_queue_pop(&queue), job(line_take(&line, 0)));
            } else {
                job_queue_remove(&queue, job(line_take(&line, roll(line.length))));
            }
            int victim = line_victim(&line);
            assert_ptr_equal(job_queue_victim(&queue), victim < 0 ? NULL : job(line.numbers[victim]));
            assert_int_equal(queue.length, line.length);
        }
        job_queue_clear(&queue);
    }
}

static struct model {
    int threads;
    bool paused;
    bool deferred_has_turn;
    struct line running;
    struct line queued;
    struct line deferred;
    uint64_t completed;
    uint64_t rejected;
} model;

static int model_idle(void)
{
    return model.paused ? 0 : MAX(model.threads - model.running.length, 0);
}

static bool model_may_grow(int limit)
{
    return !model.paused && model.threads < limit;
}

static bool model_admit(int number)
{
    const struct executor_options *options = &rig.options;
    bool room = model.queued.length < options->queue_capacity + model_idle();
    bool eager = options->growth == GROWTH_THREADS_FIRST && model_idle() == 0;
    if (model_may_grow(MAX(options->core_size, 1)) ||
        ((eager || !room) && model_may_grow(options->max_size))) {
        model.threads++;
        line_add(&model.running, number, false);
        return true;
    }
    if (room)
        line_add(&model.queued, number, false);
    return room;
}

static bool model_takes_turns(void)
{
    return rig.options.policy != POLICY_DEFER;
}

static bool model_start_next(void)
{
    struct line *line = &model.queued;
    if (model_takes_turns() && model.deferred.length > 0) {
        int64_t lead =
            line->length ? (int64_t)job(model.deferred.numbers[0])->priority - job(line->numbers[0])->priority
                         : 1;
        if (lead > 0 || (lead == 0 && model.deferred_has_turn))
            line = &model.deferred;
        model.deferred_has_turn ^= lead == 0;
    }
    if (line->length == 0)
        return false;
    line_add(&model.running, line_take(line, 0), false);
    return true;
}

static void model_settle(void)
{
    const struct executor_options *options = &rig.options;
    model.threads = MIN(model.threads, MAX(options->max_size, model.running.length));
    for (;;) {
        int unserved = model.queued.length + model.deferred.length - model_idle();
        bool pressed = (model.deferred.length > 0 && unserved > options->queue_capacity) ||
                       options->growth == GROWTH_THREADS_FIRST;
        if (!model_takes_turns() && model.deferred.length > 0 &&
            model.queued.length < options->queue_capacity + model_idle())
            line_add(&model.queued, line_take(&model.deferred, 0), false);
        else if (unserved > 0 && model_may_grow(pressed ? options->max_size : MAX(options->core_size, 1)))
            model.threads++;
        else
            break;
    }
    while (model_idle() > 0 && model_start_next())
        continue;
}

static void step_submit(int number)
{
    struct job *victim;
    enum verdict verdict = execute_evicting(number, &victim);
    if (model_admit(number)) {
        assert_int_equal(verdict, VERDICT_ADMITTED);
        return;
    }
    model.rejected++;
    if (rig.options.policy == POLICY_DEFER) {
        assert_int_equal(verdict, VERDICT_DEFERRED);
        line_add(&model.deferred, number, false);
    } else if (rig.options.policy == POLICY_DISCARD_OLDEST && line_victim(&model.queued) >= 0) {
        assert_int_equal(verdict, VERDICT_EVICTS);
        assert_ptr_equal(victim, job(line_take(&model.queued, line_victim(&model.queued))));
        line_add(&model.queued, number, false);
    } else {
        assert_int_equal(verdict, rig.options.policy == POLICY_ABORT ? VERDICT_REJECTED : VERDICT_DISCARDED);
    }
}

static void step_finish(void)
{
    int number = line_take(&model.running, roll(model.running.length));
    assert_false(executor_remove(rig.executor, job(number)));
    finish(number);
    model.completed++;
    if (model.threads > rig.options.max_size)
        model.threads--;
    else if (!model.paused)
        model_start_next();
}

static struct executor_options random_options(void)
{
    static const enum rejection_policy policies[] = {POLICY_ABORT, POLICY_DISCARD, POLICY_DISCARD_OLDEST,
                                                     POLICY_DEFER};
    struct executor_options options = POOL(roll(3), 0, 0);
    options.max_size = MAX(options.core_size, 1) + roll(3);
    options.queue_capacity = roll(8) ? roll(4) : 1000;
    options.growth = roll(3) ? GROWTH_QUEUE_FIRST : GROWTH_THREADS_FIRST;
    options.policy = policies[roll(G_N_ELEMENTS(policies))];
    return options;
}

static void step(int number)
{
    int choice = roll(20);
    struct line *waiting = roll(2) ? &model.queued : &model.deferred;
    dress(number);
    if (choice < 8) {
        step_submit(number);
    } else if (choice < 10) {
        assert_true(executor_enqueue(rig.executor, job(number)));
        bool may_be_admitted = !model_takes_turns() || model_may_grow(MAX(rig.options.core_size, 1));
        if (!may_be_admitted || !model_admit(number))
            line_add(&model.deferred, number, false);
    } else if (choice < 17 && model.running.length > 0) {
        step_finish();
    } else if (choice == 17 && waiting->length > 0) {
        assert_true(executor_remove(rig.executor, job(line_take(waiting, roll(waiting->length)))));
    } else if (choice == 18) {
        rig.options = random_options();
        executor_configure(rig.executor, &rig.options);
    } else {
        model.paused = !model.paused && roll(2);
        executor_pause(rig.executor, model.paused);
    }
    model_settle();
}

static void the_pool_matches_a_model(void **state UNUSED)
{
    for (int round = 0; round < 25; round++) {
        rig_open(random_options());
        model = (struct model){0};
        for (int number = 0; number < 200; number++) {
            step(number);
            for (int i = 0; i < model.running.length; i++)
                started(model.running.numbers[i]);
            assert_pool(model.threads, model.running.length, model.queued.length);
            assert_int_equal(stats().queue_remaining,
                             MAX(rig.options.queue_capacity - model.queued.length, 0));
            assert_int_equal(stats().deferred, model.deferred.length);
            assert_int_equal(stats().completed, model.completed);
            assert_int_equal(stats().rejected, model.rejected);
        }
        rig_close();
    }
}

enum { PRODUCERS = 4, JOBS_EACH = 5000 };

/* Every job must meet exactly one end: run, refused, evicted, released or removed. */
static struct counted {
    struct job job;
    atomic_int ends;
} counted[PRODUCERS][JOBS_EACH];
static atomic_int ends;

static void end_job(struct job *job)
{
    CONTAINER_OF(job, struct counted, job)->ends++;
    ends++;
}

static void run_counted(void *context UNUSED, struct worker *worker UNUSED, struct job *job)
{
    end_job(job);
}

static void *produce(void *row)
{
    struct counted *jobs = row;
    for (int i = 0; i < JOBS_EACH; i++) {
        struct job *job = &jobs[i].job;
        struct job *victim;
        *job = (struct job){.priority = i % 3, .evictable = true};
        enum verdict verdict = executor_reserve(rig.executor, job, &victim);
        if (verdict >= VERDICT_DISCARDED) {
            end_job(job);
        } else if (i % 7 == 0) {
            executor_release(rig.executor, job, victim);
            end_job(job);
        } else {
            executor_commit(rig.executor, job);
            if (victim)
                end_job(victim);
            if (i % 11 == 0 && executor_remove(rig.executor, job))
                end_job(job);
        }
        if (i % 16 == 0)
            sched_yield();
    }
    return NULL;
}

static void expect_each_job_ended_once(void)
{
    executor_shutdown(rig.executor);
    executor_free(rig.executor);
    for (int i = 0; i < PRODUCERS * JOBS_EACH; i++)
        assert_int_equal(counted[i / JOBS_EACH][i % JOBS_EACH].ends, 1);
}

static void no_job_is_lost_or_repeated_while_everything_changes(void **state UNUSED)
{
    rig.options = random_options();
    rig.executor = executor_new(&rig.options, &(struct executor_hooks){.run = run_counted});
    pthread_t producers[PRODUCERS];
    for (int i = 0; i < PRODUCERS; i++)
        assert_int_equal(pthread_create(&producers[i], NULL, produce, counted[i]), 0);
    for (int i = 0; i < PRODUCERS; i++) {
        while (pthread_tryjoin_np(producers[i], NULL) != 0) {
            rig.options = random_options();
            rig.options.policy = roll(8) ? rig.options.policy : POLICY_CALLER_RUNS;
            rig.options.keep_alive_ms = roll(2);
            rig.options.thread_name_prefix = roll(8) ? "task-" : "other-";
            executor_configure(rig.executor, &rig.options);
            executor_pause(rig.executor, roll(8) == 0);
            (roll(4) ? executor_uncork : executor_cork)(rig.executor);
            sched_yield();
        }
    }
    executor_uncork(rig.executor);
    executor_pause(rig.executor, false);
    EVENTUALLY(ends >= PRODUCERS * JOBS_EACH);
    expect_each_job_ended_once();
}

static void run_briefly(void *context UNUSED, struct worker *worker, struct job *job)
{
    worker->brief = ends % 512 > 8;
    end_job(job);
}

/* Each burst must end with no help from a later call. */
static void *produce_bursts(void *row)
{
    struct counted *jobs = row;
    for (int i = 0; i < JOBS_EACH; i++) {
        jobs[i] = (struct counted){0};
        INVARIANT(executor_enqueue(rig.executor, &jobs[i].job));
        while (i % 199 == 0 && !jobs[i].ends)
            sched_yield();
    }
    return NULL;
}

static void no_job_is_stranded_in_an_unbounded_queue(void **state UNUSED)
{
    for (int threads = 1; threads <= 4; threads++) {
        ends = 0;
        rig.options = POOL(threads, threads, INT32_MAX);
        rig.executor = executor_new(&rig.options, &(struct executor_hooks){.run = run_briefly});
        pthread_t producers[PRODUCERS];
        for (int i = 0; i < PRODUCERS; i++)
            assert_int_equal(pthread_create(&producers[i], NULL, produce_bursts, counted[i]), 0);
        EVENTUALLY(ends >= PRODUCERS * JOBS_EACH);
        for (int i = 0; i < PRODUCERS; i++)
            pthread_join(producers[i], NULL);
        expect_each_job_ended_once();
    }
}

/* An argument is another seed. */
int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_queue_matches_a_sorted_array),
        cmocka_unit_test(the_pool_matches_a_model),
        cmocka_unit_test(no_job_is_lost_or_repeated_while_everything_changes),
        cmocka_unit_test(no_job_is_stranded_in_an_unbounded_queue),
    };
    dice = g_rand_new_with_seed(argc > 1 ? g_str_hash(argv[1]) : 1);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    g_rand_free(dice);
    return failures;
}
