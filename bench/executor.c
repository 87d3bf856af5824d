/* The executor alone: PRODUCERS threads submit JOBS empty jobs in all to a pool of 8. Prints jobs a second.
 */
#include "executor/executor.h"
#include "base/clock.h"

#include <pthread.h>
#include <stdio.h>

#define POOL_THREADS 8
#define MOST_PRODUCERS 256
#define SLAB_JOBS 1024

struct producer {
    pthread_t thread;
    struct executor *executor;
    size_t jobs;
    GSList *slabs;
};

/* The daemon's hook says that an empty handler was brief. */
static void run_nothing(void *brief, struct worker *worker, struct job *job UNUSED)
{
    worker->brief = *(bool *)brief;
}

/* Jobs come from slabs, as the daemon's do, and are allocated and freed on the clock, as Java's nodes are. */
static void *produce(void *argument)
{
    struct producer *producer = argument;
    for (size_t i = 0; i < producer->jobs; i++) {
        if (i % SLAB_JOBS == 0)
            producer->slabs = g_slist_prepend(producer->slabs, g_new(struct job, SLAB_JOBS));
        struct job *job = (struct job *)producer->slabs->data + i % SLAB_JOBS;
        *job = (struct job){0};
        INVARIANT(executor_execute(producer->executor, job, NULL) == VERDICT_ADMITTED);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    guint64 producer_count;
    guint64 jobs;
    if (argc != 4 || !g_ascii_string_to_unsigned(argv[1], 10, 1, MOST_PRODUCERS, &producer_count, NULL) ||
        !g_ascii_string_to_unsigned(argv[2], 10, 1, INT32_MAX, &jobs, NULL)) {
        fprintf(stderr, "usage: %s PRODUCERS JOBS brief|unmarked\n", argv[0]);
        return 2;
    }
    struct executor_options options = {
        .core_size = POOL_THREADS,
        .max_size = POOL_THREADS,
        .queue_capacity = INT32_MAX,
        .thread_name_prefix = "bench-",
        .prestart = true,
    };
    bool brief = g_str_equal(argv[3], "brief");
    struct executor *executor =
        executor_new(&options, &(struct executor_hooks){.context = &brief, .run = run_nothing});
    struct producer producers[MOST_PRODUCERS];

    int64_t start_us = clock_steady_us();
    for (size_t i = 0; i < producer_count; i++) {
        producers[i] = (struct producer){.executor = executor, .jobs = (jobs + i) / producer_count};
        INVARIANT(pthread_create(&producers[i].thread, NULL, produce, &producers[i]) == 0);
    }
    for (size_t i = 0; i < producer_count; i++)
        pthread_join(producers[i].thread, NULL);
    executor_shutdown(executor);
    executor_await(executor, INT64_MAX);
    for (size_t i = 0; i < producer_count; i++)
        g_slist_free_full(producers[i].slabs, g_free);
    int64_t elapsed_us = clock_steady_us() - start_us;

    struct executor_stats stats;
    executor_read_stats(executor, &stats);
    INVARIANT(stats.completed == jobs);
    executor_free(executor);
    printf("%.0f\n", (double)jobs * G_USEC_PER_SEC / (double)elapsed_us);
    return 0;
}
