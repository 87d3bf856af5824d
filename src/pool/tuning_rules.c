/*
 * Threads in use = arrival rate x mean run time (Little's law), until the processors are full. The share of
 * CPU alone cannot say when that is: thirty spinning threads on two cores each get a small share, as sleeping
 * ones do. So the rules that add threads also ask whether the machine has a processor to spare.
 */
#include "pool/tuning_rules.h"

#include <math.h>
#include <string.h>

#define HEADROOM 1.25
#define FEWEST_RUNS 5
#define SHORTEST_SPAN_S 1.0
#define SHRINK_SPAN_S 30.0 /* a shorter lull says little about the load */
#define BACKLOG_WAIT_US 1000000
#define BACKLOG_CLEARS_S 60.0
#define DRAIN_TICKS 10   /* a queue that would be empty after this many ticks gets no more threads */
#define SPARE_CORES 0.25 /* less idle CPU than this is none */
#define CPU_BOUND_SHARE 0.8
#define SMALLEST_SHARE 0.001

double load_arrival_rate(const struct pool_load *load)
{
    double arrivals = (double)load->arrivals + (double)load->unclaimed / (load->other_nodes + 1);
    return arrivals / MAX(load->span_s, SHORTEST_SPAN_S);
}

static int64_t waiting(const struct pool_load *load)
{
    return load->stats.queued + load->stats.deferred;
}

int tuning_threads_to_add(const struct executor_settings *settings, const struct pool_load *load)
{
    const struct executor_stats *stats = &load->stats;
    if (!settings->target_wait_ms || stats->paused || load->head_wait_us <= settings->target_wait_ms * 1000 ||
        isnan(load->idle_cores) || load->idle_cores < SPARE_CORES)
        return 0;

    /* The wait falls only some time after threads are added, so growing until then would overshoot several
     * times over. */
    if (load->drained * DRAIN_TICKS >= waiting(load))
        return 0;

    /* Until a task has finished, suppose that this pool's threads are what keeps the machine busy. */
    double share = !isnan(load->cpu_share) ? load->cpu_share
                                           : MIN((load->cores - load->idle_cores) / MAX(stats->active, 1), 1);
    double wanted = ceil(MIN(load->idle_cores, load->cores) / MAX(share, SMALLEST_SHARE));
    if (share >= CPU_BOUND_SHARE)
        wanted = MIN(wanted, load->cores + 1 - stats->pool_size);
    /* At most double, so that the next measurement can still prevent an overshoot. */
    wanted = MIN(wanted, MAX(stats->pool_size, 1));
    wanted = MIN(wanted, (double)waiting(load));
    wanted = MIN(wanted, settings->options.max_size - stats->pool_size);
    return (int)MAX(wanted, 0);
}

const char *advice_verdict_name(enum advice_verdict verdict)
{
#define AS_NAME(name) #name,
    static const char *const names[] = {ADVICE_VERDICTS(AS_NAME)};
    return names[verdict];
}

static void clear_change(void *item)
{
    struct setting *change = item;
    g_free(change->name);
    g_free(change->value);
}

void advice_clear(struct advice *advice)
{
    g_free(advice->summary);
    g_ptr_array_unref(advice->reasons);
    g_array_unref(advice->changes);
}

#define add_reason(advice, ...) g_ptr_array_add((advice)->reasons, g_strdup_printf(__VA_ARGS__))
#define conclude(advice, outcome, ...) \
    ((advice)->verdict = (outcome), (advice)->summary = g_strdup_printf(__VA_ARGS__))

static void add_change(struct advice *advice, const struct executor_settings *settings, const char *key,
                       int value)
{
    struct setting change = {
        .name = strcmp(settings->name, DEFAULT_EXECUTOR) == 0
                    ? g_strconcat("spring.task.execution.pool.", key, NULL)
                    : g_strconcat("taskd.executors.", settings->name, ".", key, NULL),
        .value = g_strdup_printf("%d", value),
    };
    g_array_append_val(advice->changes, change);
}

static bool grows_before_queueing(const struct executor_settings *settings)
{
    return settings->options.growth == GROWTH_THREADS_FIRST || settings->options.queue_capacity == 0 ||
           settings->target_wait_ms;
}

/* How many threads it starts without its queue having to fill first. */
static int reach(const struct executor_settings *settings)
{
    return grows_before_queueing(settings) ? settings->options.max_size : MAX(settings->options.core_size, 1);
}

static void add_resize(struct advice *advice, const struct executor_settings *settings)
{
    const struct executor_options *options = &settings->options;
    bool max_decides = grows_before_queueing(settings);
    if (max_decides ? options->core_size > advice->threads : options->core_size != advice->threads)
        add_change(advice, settings, "core-size", advice->threads);
    bool grows_when_full = options->queue_capacity != INT32_MAX && advice->verdict == ADVICE_SHRINK;
    if (options->max_size < advice->threads || max_decides || grows_when_full)
        add_change(advice, settings, "max-size", advice->threads);
}

static bool has_backlog(const struct pool_load *load)
{
    return waiting(load) && load->head_wait_us >= BACKLOG_WAIT_US;
}

/* With processors to spare. */
static int threads_needed(struct advice *advice, const struct pool_load *load)
{
    double rate = load_arrival_rate(load);
    double busy = rate * load->run_s;
    g_autofree char *run =
        g_strdup_printf("%.*f %s", load->run_s < 0.01 ? 3 : 1,
                        load->run_s < 1 ? load->run_s * 1000 : load->run_s, load->run_s < 1 ? "ms" : "s");
    if (rate > 0)
        add_reason(advice, "%.*f tasks arrive a second and each runs for %s, which keeps %.1f threads busy.",
                   rate < 10 ? 2 : 0, rate, run, busy);
    else
        add_reason(advice, "No task has arrived in the last %.0f s, and each runs for %s.",
                   ceil(load->span_s), run);
    double needed = busy * HEADROOM;
    if (has_backlog(load)) {
        double clearing = MIN((double)waiting(load) * load->run_s / BACKLOG_CLEARS_S, (double)waiting(load));
        add_reason(
            advice,
            "It has %.0f waiting, the next for %.0f s so far; clearing that in a minute takes %.1f threads.",
            (double)waiting(load), (double)load->head_wait_us / 1e6, clearing);
        if (load->other_nodes)
            add_reason(advice, "That is shared among %d nodes.", load->other_nodes + 1);
        needed += clearing / (load->other_nodes + 1);
    }
    if (needed > load->thread_limit)
        add_reason(advice, "taskd.limits.threads allows %d thread%s in all.", load->thread_limit,
                   PLURAL(load->thread_limit));
    return (int)CLAMP(ceil(needed), 1, load->thread_limit);
}

/* The most threads that the processors can serve; INT32_MAX if nothing is known against any number. */
static int threads_useful(struct advice *advice, const struct executor_settings *settings,
                          const struct pool_load *load, int needed)
{
    int present = MIN(reach(settings), MAX(load->stats.pool_size, settings->options.core_size));
    double useful = INT32_MAX;
    if (!isnan(load->cpu_share)) {
        add_reason(advice, "A task uses a processor for %.*f%% of its run time, and there %s %d core%s.",
                   load->cpu_share < 0.01 ? 2 : 0, load->cpu_share * 100, load->cores == 1 ? "is" : "are",
                   load->cores, PLURAL(load->cores));
        useful = load->cpu_share >= CPU_BOUND_SHARE
                     ? load->cores + 1
                     : ceil(load->cores / MAX(load->cpu_share, SMALLEST_SHARE)) + 1;
    }
    if (load->idle_cores < SPARE_CORES) {
        /* Contention lengthens the run time as it lowers the share, so their product is what the load takes.
         */
        bool is_light = needed * load->cpu_share < SPARE_CORES && !settings->target_wait_ms;
        add_reason(advice, "The machine has had no idle CPU%s.",
                   is_light ? ", but this load needs little" : "");
        if (!is_light)
            useful = MIN(useful, MAX(present, load->cores + 1));
    }
    return (int)useful;
}

/* If the pool's own threads fill the processors and many more queue for one, how many would do as well. */
static int threads_without_contention(const struct pool_load *load)
{
    int active = load->stats.active;
    bool fills_processors = load->cpu_share * active >= load->cores / 2.0 && load->idle_cores < SPARE_CORES;
    int enough = MAX(active - load->runnable, 0) + load->cores + 1;
    return fills_processors && active >= 2 * enough ? enough : 0;
}

static void advise_on_bursts(struct advice *advice, const struct executor_settings *settings,
                             const struct pool_load *load)
{
    int64_t capacity = 2 * (int64_t)settings->options.queue_capacity + (int64_t)load->rejections;
    conclude(advice, ADVICE_BURSTS,
             "There are enough threads on average, but bursts overflow the queue. Lengthen it.");
    add_change(advice, settings, "queue-capacity", (int)MIN(capacity, INT32_MAX - 1));
}

static bool keeps_spare_threads(const struct executor_options *options, const struct pool_load *load,
                                int needed)
{
    bool is_measured = load->span_s >= SHRINK_SPAN_S && load->arrivals >= FEWEST_RUNS;
    return is_measured && !waiting(load) && !options->core_timeout && options->core_size > 4 * needed &&
           load->stats.pool_size > MAX(4 * needed, load->cores + 1);
}

static void advise_on_size(struct advice *advice, const struct executor_settings *settings,
                           const struct pool_load *load)
{
    const struct executor_options *options = &settings->options;
    int present = reach(settings);
    int needed = threads_needed(advice, load);
    int useful = threads_useful(advice, settings, load, needed);
    int uncontended = threads_without_contention(load);
    advice->threads = MIN(needed, useful);
    if (load->rejections)
        add_reason(advice, "The queue was full for %.0f task%s in the last %.0f s.", (double)load->rejections,
                   PLURAL(load->rejections), ceil(load->span_s));

    if (uncontended) {
        advice->threads = uncontended;
        add_reason(advice, "%d threads are busy, and most of them wait for a processor.", load->stats.active);
        conclude(advice, ADVICE_SHRINK,
                 "The work is CPU-bound: %d threads would do as much, each task sooner.", uncontended);
        add_resize(advice, settings);
    } else if (advice->threads > present) {
        if (!grows_before_queueing(settings) && options->max_size > present)
            add_reason(advice, "It grows past core-size only while its queue is full.");
        conclude(advice, ADVICE_GROW, "Raise its threads from %d to %d, which is what %s.", present,
                 advice->threads, needed > useful ? "the processors can serve" : "this load needs");
        add_resize(advice, settings);
    } else if (needed > useful && (waiting(load) || load->rejections)) {
        conclude(advice, ADVICE_CPU_LIMITED,
                 "The processors are the limit, so more threads would not help. Add cores or nodes.");
    } else if (load->rejections && options->policy != POLICY_DEFER) {
        advise_on_bursts(advice, settings, load);
    } else if (keeps_spare_threads(options, load, needed)) {
        conclude(advice, ADVICE_SHRINK, "It keeps %d threads, and this load needs about %d.",
                 load->stats.pool_size, needed);
        add_change(advice, settings, "core-size", needed);
    } else {
        conclude(advice, ADVICE_FITS, "The size fits: this load needs about %d thread%s.", advice->threads,
                 PLURAL(advice->threads));
    }
}

struct advice tuning_advise(const struct executor_settings *settings, const struct pool_load *load)
{
    struct advice advice = {
        .reasons = g_ptr_array_new_with_free_func(g_free),
        .changes = g_array_new(false, false, sizeof(struct setting)),
    };
    g_array_set_clear_func(advice.changes, clear_change);

    if (load->stats.paused) {
        add_reason(&advice, "It starts no task, and has %.0f waiting.", (double)waiting(load));
        conclude(&advice, ADVICE_PAUSED, "%s",
                 load->held ? "It is held until the store can be written."
                            : "It is paused. Resume it to run its tasks.");
    } else if (load->runs < FEWEST_RUNS) {
        add_reason(&advice, "Advice rests on at least %d attempts, and %d ended lately at the present size.",
                   FEWEST_RUNS, (int)load->runs);
        conclude(&advice, ADVICE_UNMEASURED, "Too few tasks have run at this size lately to give advice.");
    } else if (!load->arrivals && !load->rejections && !has_backlog(load) &&
               !threads_without_contention(load)) {
        add_reason(&advice, "No task has arrived in the last %.0f s.", ceil(load->span_s));
        conclude(&advice, ADVICE_UNMEASURED, "There is no load to size it for.");
    } else {
        advise_on_size(&advice, settings, load);
    }
    return advice;
}
