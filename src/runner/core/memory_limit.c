/*
 * A type's max-memory. While calls with a limit run, a helper thread adds up the resident memory of each
 * one's processes from one pass over /proc, and kills those above it. That needs no cgroup and no root.
 */
#include <signal.h>
#include <unistd.h>

#include "base/units.h"
#include "base/work_queue.h"
#include "host/runtime/process_tree.h"
#include "runner/core/host.h"

#define PAUSE_MIN_US 50000
#define PAUSE_MAX_US 1000000
/* The pause is this many times the CPU time of a pass, so that many processes do not make it expensive. */
#define PAUSE_FACTOR 30

/* One look at one call. The call may end meanwhile, so it is found again by its serial number. */
struct sample {
    uint64_t serial;
    int64_t limit_bytes;
    pid_t root;
    bool counts_root;
    int64_t total_bytes;
    int64_t largest_bytes;
};

static struct work_queue queue = WORK_QUEUE("taskd-memory", 1);

/* Under plugin_lock. */
static GHashTable *watched; /* a channel by the serial number of its call */
static uint64_t last_serial;
static bool is_watching;

static GArray *list_samples_locked(void)
{
    GArray *samples = g_array_new(false, false, sizeof(struct sample));
    GHashTableIter each;
    struct channel *channel;
    for (g_hash_table_iter_init(&each, watched); g_hash_table_iter_next(&each, NULL, (void **)&channel);) {
        const struct host *host = channel->host;
        if (!channel->call->channel || host->state == HOST_ENDED)
            continue;
        struct sample sample = {.serial = channel->memory.serial,
                                .limit_bytes = channel->call->type_settings->max_memory_bytes};
        sample.root = host->runner->task_process_locked(channel);
        sample.counts_root = host->runner->is_program && sample.root;
        if (!sample.root && host->kind == HOST_FOR_ONE_THREAD)
            sample.root = host->process.pid;
        if (sample.root)
            g_array_append_val(samples, sample);
    }
    return samples;
}

static void note_process(const struct process *process, UNUSED const struct process *branch, void *processes)
{
    g_hash_table_insert(processes, GINT_TO_POINTER(process->pid), g_memdup2(process, sizeof *process));
}

/* The sample that the process counts for, or NULL. */
static struct sample *find_sample(GHashTable *by_root, GHashTable *processes, const struct process *process)
{
    struct sample *sample = g_hash_table_lookup(by_root, GINT_TO_POINTER(process->pid));
    if (sample)
        return sample->counts_root ? sample : NULL;
    for (unsigned left = g_hash_table_size(processes); left && process && !sample; left--) {
        sample = g_hash_table_lookup(by_root, GINT_TO_POINTER(process->parent));
        process = g_hash_table_lookup(processes, GINT_TO_POINTER(process->parent));
    }
    return sample;
}

/* With `by_share`, a page that several processes map counts in part for each, which is slower to find. */
static void add_up(GHashTable *by_root, GHashTable *processes, bool by_share)
{
    GHashTableIter each;
    const struct process *process;
    for (g_hash_table_iter_init(&each, processes); g_hash_table_iter_next(&each, NULL, (void **)&process);) {
        struct sample *sample = find_sample(by_root, processes, process);
        if (!sample)
            continue;
        int64_t bytes = process->resident_pages * getpagesize();
        sample->largest_bytes = MAX(sample->largest_bytes, bytes);
        sample->total_bytes += by_share ? process_read_size(process->pid, "smaps_rollup", "\nPss:") : bytes;
    }
}

static void measure(GArray *samples)
{
    g_autoptr(GHashTable) processes = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    g_autoptr(GHashTable) by_root = g_hash_table_new(NULL, NULL), doubtful = g_hash_table_new(NULL, NULL);
    processes_each_descendant(getpid(), note_process, processes);
    struct sample *first = (struct sample *)(void *)samples->data, *end = first + samples->len;
    for (struct sample *sample = first; sample < end; sample++)
        if (g_hash_table_contains(processes, GINT_TO_POINTER(sample->root)))
            g_hash_table_insert(by_root, GINT_TO_POINTER(sample->root), sample);
    add_up(by_root, processes, false);
    for (struct sample *sample = first; sample < end; sample++)
        if (sample->total_bytes > sample->limit_bytes && sample->largest_bytes <= sample->limit_bytes) {
            sample->total_bytes = 0;
            g_hash_table_insert(doubtful, GINT_TO_POINTER(sample->root), sample);
        }
    if (g_hash_table_size(doubtful))
        add_up(doubtful, processes, true);
}

/* Returns whether the descendants of the sample's root are the caller's to kill. */
static bool judge_locked(const struct sample *sample)
{
    struct channel *channel = g_hash_table_lookup(watched, &sample->serial);
    if (!channel || channel->host->state == HOST_ENDED)
        return false;
    struct memory_watch *watch = &channel->memory;
    int64_t held_bytes = MAX(sample->total_bytes, sample->largest_bytes);
    /* A sum must be too high twice: between vfork and exec, one memory shows as two processes'. */
    bool is_certain = sample->largest_bytes > sample->limit_bytes || watch->was_above;
    watch->was_above = held_bytes > sample->limit_bytes;
    watch->exceeded |= watch->was_above && is_certain;
    if (!watch->was_above || is_certain)
        watch->peak_bytes = MAX(watch->peak_bytes, held_bytes);
    struct host *host = channel->host;
    if (!watch->exceeded || (!sample->counts_root && sample->root != host->process.pid))
        return watch->exceeded;
    channel->call->requests |= WANTS_STOP | WANTS_KILL;
    if (!(host->runner->kill_locked && host->runner->kill_locked(channel)))
        host_kill_locked(host, "its task held more than its max-memory");
    return false;
}

static void keep_watch(UNUSED struct async_work *async)
{
    for (int64_t cost_us = 0;;) {
        g_usleep((gulong)CLAMP(cost_us * PAUSE_FACTOR, PAUSE_MIN_US, PAUSE_MAX_US));
        pthread_mutex_lock(&plugin_lock);
        bool goes_on = is_watching = g_hash_table_size(watched) > 0;
        g_autoptr(GArray) samples = list_samples_locked();
        pthread_mutex_unlock(&plugin_lock);
        if (!goes_on)
            return;
        int64_t cpu_before_us = cpu_clock_us(CLOCK_THREAD_CPUTIME_ID);
        if (samples->len)
            measure(samples);
        cost_us = cpu_clock_us(CLOCK_THREAD_CPUTIME_ID) - cpu_before_us;
        for (unsigned i = 0; i < samples->len; i++) {
            const struct sample *sample = &g_array_index(samples, struct sample, i);
            pthread_mutex_lock(&plugin_lock);
            bool kills = judge_locked(sample);
            pthread_mutex_unlock(&plugin_lock);
            if (kills)
                processes_kill_branches(sample->root, NULL, NULL);
        }
    }
}

enum call_result memory_limit_check(struct plugin_call *call, const struct version *version, bool *applies)
{
    const struct type_settings *type = call->type_settings;
    *applies = version->isolation == ISOLATION_WORKER || g_str_equal(version->name, "exec");
    if (!*applies && !type->inherits_max_memory)
        return call_fail(call, CALL_GAVE_UP,
                         "max-memory needs a host for each task, but the plugin %s shares one; set "
                         "taskd.plugins.%s.isolation to worker, or remove the type's max-memory",
                         version->name, version->name);
    int failure = *applies ? work_queue_start(&queue) : 0;
    return failure ? call_fail(call, CALL_NO_HOST, "cannot start a thread to watch its memory: %s",
                               g_strerror(failure))
                   : CALL_SUCCEEDED;
}

void memory_watch_begin_locked(struct channel *channel)
{
    static struct async_work async = {.work = keep_watch};
    watched = watched ?: g_hash_table_new(g_int64_hash, g_int64_equal);
    channel->memory = (struct memory_watch){.serial = ++last_serial};
    g_hash_table_insert(watched, &channel->memory.serial, channel);
    if (!is_watching)
        work_queue_add(&queue, &async);
    is_watching = true;
}

enum call_result memory_watch_end_locked(struct channel *channel, enum call_result result)
{
    struct plugin_call *call = channel->call;
    g_hash_table_remove(watched, &channel->memory.serial);
    call->usage.peak_bytes = MAX(call->usage.peak_bytes, channel->memory.peak_bytes);
    if (!channel->memory.exceeded)
        return result;
    g_autofree char *limit = size_format(call->type_settings->max_memory_bytes);
    call->post_again = call->complete = false;
    g_clear_pointer(&call->result, g_bytes_unref);
    return call_fail(
        call, CALL_FAILED,
        "it was killed for holding more memory than its max-memory of %s; raise that, or have it "
        "hold less",
        limit);
}
