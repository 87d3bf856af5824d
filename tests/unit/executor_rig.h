/* An executor whose jobs block until the test lets each one go. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/clock.h"
#include "executor/executor.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/resource.h>

#define PROBES 512
#define PATIENCE_MS 30000
#define FOREVER_MS 3600000

/* For states that no hook announces. */
#define EVENTUALLY(condition)                                                \
    for (int64_t since_us = clock_steady_us(); !(condition); g_usleep(50)) { \
        if (clock_steady_us() - since_us > PATIENCE_MS * 1000)               \
            fail_msg("%s did not come true", #condition);                    \
    }

struct probe {
    struct job job;
    sem_t go;
    struct worker *running_on;
    struct worker worker; /* a copy */
    char kernel_name[16];
    int nice;
    size_t stack_bytes;
    bool rejoins; /* after it is let go, and then it waits to be let go again */
    atomic_bool started;
    atomic_bool rejoined;
    atomic_bool finished;
};

static struct {
    struct executor *executor;
    struct executor_options options;
    struct probe probes[PROBES];
    atomic_int begun;
    atomic_int threads_ended;
    atomic_int terminations;
} rig;

static inline struct probe *probe_of(struct job *job)
{
    return CONTAINER_OF(job, struct probe, job);
}

static inline void probe_thread(struct probe *probe, struct worker *worker)
{
    probe->running_on = worker;
    probe->worker = *worker;
    probe->nice = getpriority(PRIO_PROCESS, 0);
    pthread_getname_np(pthread_self(), probe->kernel_name, sizeof probe->kernel_name);
    pthread_attr_t attributes;
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstacksize(&attributes, &probe->stack_bytes);
    pthread_attr_destroy(&attributes);
    rig.begun++;
}

static inline void probe_run(void *context UNUSED, struct worker *worker, struct job *job)
{
    struct probe *probe = probe_of(job);
    probe_thread(probe, worker);
    probe->started = true;
    sem_wait(&probe->go);
    if (probe->rejoins) {
        executor_rejoin(rig.executor, worker);
        probe->rejoined = true;
        sem_wait(&probe->go);
    }
}

static inline void probe_after(void *context UNUSED, struct worker *worker UNUSED, struct job *job)
{
    probe_of(job)->finished = true;
}

static inline void count_thread_end(void *context UNUSED, struct worker *worker UNUSED)
{
    rig.threads_ended++;
}

static inline void count_termination(void *context UNUSED)
{
    rig.terminations++;
}

static const struct executor_hooks probe_hooks = {
    .run = probe_run,
    .after = probe_after,
    .thread_ends = count_thread_end,
    .terminated = count_termination,
};

#define POOL(core, max, capacity, ...)                        \
    ((struct executor_options){.core_size = (core),           \
                               .max_size = (max),             \
                               .queue_capacity = (capacity),  \
                               .keep_alive_ms = FOREVER_MS,   \
                               .thread_name_prefix = "task-", \
                               __VA_ARGS__})

static inline void rig_open(struct executor_options options)
{
    for (int i = 0; i < PROBES; i++) {
        rig.probes[i] = (struct probe){.job.evictable = true};
        sem_init(&rig.probes[i].go, 0, 0);
    }
    rig.begun = rig.threads_ended = rig.terminations = 0;
    rig.options = options;
    rig.executor = executor_new(&options, &probe_hooks);
}

static inline void rig_close(void)
{
    executor_shutdown(rig.executor);
    executor_pause(rig.executor, false);
    for (int i = 0; i < 2 * PROBES; i++)
        sem_post(&rig.probes[i / 2].go);
    EVENTUALLY(rig.terminations == 1);
    executor_free(rig.executor);
    executor_limit_threads(INT32_MAX);
}

static inline struct executor_stats stats(void)
{
    struct executor_stats now;
    executor_read_stats(rig.executor, &now);
    return now;
}

static inline struct job *job(int number)
{
    return &rig.probes[number].job;
}

static inline enum job_place place(int number)
{
    return executor_place(rig.executor, job(number));
}

static inline enum verdict execute_evicting(int number, struct job **victim)
{
    enum verdict verdict = executor_reserve(rig.executor, job(number), victim);
    if (verdict < VERDICT_DISCARDED)
        executor_commit(rig.executor, job(number));
    return verdict;
}

static inline enum verdict reserve(int number)
{
    struct job *victim;
    return executor_reserve(rig.executor, job(number), &victim);
}

static inline enum verdict execute(int number)
{
    struct job *victim;
    return execute_evicting(number, &victim);
}

static inline void admit(int first, int last)
{
    for (int number = first; number <= last; number++)
        assert_int_equal(execute(number), VERDICT_ADMITTED);
}

static inline struct probe *started(int number)
{
    EVENTUALLY(rig.probes[number].started);
    return &rig.probes[number];
}

static inline void finish(int number)
{
    sem_post(&started(number)->go);
    EVENTUALLY(rig.probes[number].finished);
}

static inline void resize(int core_size, int max_size, int queue_capacity)
{
    rig.options.core_size = core_size;
    rig.options.max_size = max_size;
    rig.options.queue_capacity = queue_capacity;
    executor_configure(rig.executor, &rig.options);
}

#define assert_pool(threads, running, waiting)    \
    do {                                          \
        struct executor_stats now = stats();      \
        assert_int_equal(now.pool_size, threads); \
        assert_int_equal(now.active, running);    \
        assert_int_equal(now.queued, waiting);    \
    } while (0)
