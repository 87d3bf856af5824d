/* What measurements say about an executor's size. Pure functions: no clock, no I/O. */
#pragma once

#include "config/settings.h"
#include "executor/executor.h"

/* NaN stands for "not measured". */
struct pool_load {
    struct executor_stats stats;
    bool held; /* paused by taskd itself, for want of a store */
    int64_t head_wait_us;
    int other_nodes; /* that take from the same queue */
    int64_t drained; /* by how many the waiting tasks fell since target-wait last looked */

    double span_s; /* what the next three cover */
    uint64_t arrivals;
    uint64_t unclaimed; /* turned away by a queue that all nodes take from, and so not among `arrivals` */
    uint64_t rejections;
    uint64_t runs; /* how many attempts the next two are taken from */
    double run_s;  /* the mean */
    double cpu_share;

    int cores;
    int thread_limit;
    double idle_cores;
    int runnable; /* threads on the machine that run or wait for a processor now */
};

/* Arrivals a second. */
double load_arrival_rate(const struct pool_load *load);

/* How many threads `target-wait` adds now. */
int tuning_threads_to_add(const struct executor_settings *settings, const struct pool_load *load);

#define ADVICE_VERDICTS(X) X(UNMEASURED) X(FITS) X(PAUSED) X(GROW) X(SHRINK) X(BURSTS) X(CPU_LIMITED)
#define AS_ADVICE_VERDICT(name) ADVICE_##name,
enum advice_verdict { ADVICE_VERDICTS(AS_ADVICE_VERDICT) };

struct advice {
    enum advice_verdict verdict;
    int threads; /* how many the load calls for; 0 if that is not known */
    char *summary;
    GPtrArray *reasons; /* char *: sentences */
    GArray *changes;    /* struct setting: whole keys, and the values to give them */
};

struct advice tuning_advise(const struct executor_settings *settings, const struct pool_load *load);
void advice_clear(struct advice *advice);
const char *advice_verdict_name(enum advice_verdict verdict);
