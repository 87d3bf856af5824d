#include "metrics/machine.h"

#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

#include "base/clock.h"

/* The columns of a "cpuN" line. Those after them are already counted in these. */
enum { USER, NICE, SYSTEM, IDLE, IOWAIT, IRQ, SOFTIRQ, STEAL, COLUMNS };

/* For the kernel's files of labelled numbers. 0 if `text` lacks the label. */
static uint64_t proc_number_after(const char *text, const char *label)
{
    const char *found = strstr(text, label);
    return found ? strtoull(found + strlen(label), NULL, 10) : 0;
}

/* Empty if it cannot be read. */
static char *read_in(const char *folder, const char *name)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    char *text;
    return g_file_get_contents(path, &text, NULL, NULL) ? text : g_strdup("");
}

static void read_processors(struct machine_sample *sample)
{
    g_autofree char *text = read_in("/proc", "stat");
    cpu_set_t allowed;
    bool all_allowed = sched_getaffinity(0, sizeof allowed, &allowed) != 0;

    for (char *line = text; (line = strstr(line, "\ncpu"));) {
        unsigned long processor = strtoul(line + strlen("\ncpu"), &line, 10);
        if (!all_allowed && !CPU_ISSET(processor, &allowed))
            continue;
        sample->processors++;
        for (int column = 0; column < COLUMNS; column++) {
            uint64_t ticks = strtoull(line, &line, 10);
            sample->total_ticks += ticks;
            sample->idle_ticks += column == IDLE || column == IOWAIT ? ticks : 0;
        }
    }
    sample->runnable = MAX((int)proc_number_after(text, "\nprocs_running ") - 1, 0);
}

/* The folders of our CPU cgroup and of its ancestors, since a quota on any of them binds us. */
static GPtrArray *list_cgroups(void)
{
    GPtrArray *folders = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *memberships = read_in("/proc/self", "cgroup");
    g_auto(GStrv) lines = g_strsplit(memberships, "\n", -1);
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) parts = g_strsplit(*line, ":", 3);
        if (g_strv_length(parts) < 3 || (*parts[1] && !strstr(parts[1], "cpu")))
            continue;
        for (char *end = g_str_equal(parts[2], "/") ? parts[2] : strchr(parts[2], '\0'); end;
             end = strrchr(parts[2], '/')) {
            *end = '\0';
            g_ptr_array_add(folders, g_build_filename("/sys/fs/cgroup", parts[1], parts[2], NULL));
        }
    }
    return folders;
}

int machine_count_cores(void)
{
    cpu_set_t allowed;
    long cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed)
                                                                     : (int)g_get_num_processors();
    g_autoptr(GPtrArray) folders = list_cgroups();
    for (unsigned i = 0; i < folders->len; i++) {
        /* "QUOTA PERIOD" in version 2 of cgroups, and a file for each in version 1. */
        g_autofree char *both = read_in(folders->pdata[i], "cpu.max"),
                        *first = read_in(folders->pdata[i], "cpu.cfs_quota_us"),
                        *second = read_in(folders->pdata[i], "cpu.cfs_period_us");
        char *rest;
        long quota = strtol(*both ? both : first, &rest, 10),
             period = strtol(*both ? rest : second, NULL, 10);
        if (quota > 0 && period > 0)
            cores = MIN(cores, (quota + period - 1) / period);
    }
    return (int)cores;
}

static uint64_t read_throttled(void)
{
    uint64_t throttled = 0;
    g_autoptr(GPtrArray) folders = list_cgroups();
    for (unsigned i = 0; i < folders->len; i++) {
        g_autofree char *text = read_in(folders->pdata[i], "cpu.stat");
        throttled += proc_number_after(text, "nr_throttled ");
    }
    return throttled;
}

struct machine_sample machine_read(int64_t fresh_us)
{
    static struct machine_sample last;
    int64_t now_us = clock_steady_us();
    if (!last.taken_us || now_us - last.taken_us >= fresh_us) {
        last = (struct machine_sample){.taken_us = now_us, .throttled = read_throttled()};
        read_processors(&last);
    }
    return last;
}

/* The share of time that the processors were busy, 0 to 1; NaN if the samples are too close to tell. */
static double machine_busy_share(const struct machine_sample *before, const struct machine_sample *after)
{
    const uint64_t ticks_min = 5;
    if (!before->taken_us || after->processors != before->processors ||
        after->total_ticks < before->total_ticks + ticks_min)
        return NAN;
    /* The kernel's count of time spent waiting for I/O can step back. */
    double idle = ((double)after->idle_ticks - (double)before->idle_ticks) /
                  (double)(after->total_ticks - before->total_ticks);
    return 1 - CLAMP(idle, 0, 1);
}

double machine_idle_cores(const struct machine_sample *before, const struct machine_sample *after)
{
    const double quota_period_us = 100000;
    double busy = machine_busy_share(before, after);
    if (isnan(busy))
        return NAN;
    double periods = (double)(after->taken_us - before->taken_us) / quota_period_us;
    bool throttled = (double)after->throttled - (double)before->throttled > periods / 4;
    return throttled ? 0 : (1 - busy) * after->processors;
}

/* The daemon's own process. */

#define SPAN_MIN_US 1000000

static int64_t started_at;
static int64_t started_us;

__attribute__((constructor)) static void note_start(void)
{
    started_at = clock_wall_ms();
    started_us = clock_steady_us();
}

int64_t process_started_at(void)
{
    return started_at;
}

static int64_t count_open_files(void)
{
    g_autoptr(GDir) folder = g_dir_open("/proc/self/fd", 0, NULL);
    int64_t count = 0;
    while (folder && g_dir_read_name(folder))
        count++;
    return MAX(count - 1, 0); /* one is the listing's own */
}

static void measure_recent_cpu(struct process_usage *usage)
{
    static struct process_usage earlier;
    static struct machine_sample earlier_machine;
    int64_t span_us = usage->uptime_us - earlier.uptime_us;
    if (span_us >= SPAN_MIN_US) {
        struct machine_sample machine = machine_read(0);
        double busy = machine_busy_share(&earlier_machine, &machine);
        usage->cores_used = (double)(usage->cpu_us - earlier.cpu_us) / (double)span_us;
        usage->machine_busy = isnan(busy) ? 0 : busy;
        earlier = *usage;
        earlier_machine = machine;
    }
    usage->cores_used = earlier.cores_used;
    usage->machine_busy = earlier.machine_busy;
}

struct process_usage process_read_usage(void)
{
    struct timespec cpu = {0};
    struct rlimit files = {0};
    g_autofree char *status = read_in("/proc/self", "status");
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
    getrlimit(RLIMIT_NOFILE, &files);

    struct process_usage usage = {
        .started_at = started_at,
        .uptime_us = clock_steady_us() - started_us,
        .cpu_us = cpu.tv_sec * 1000000 + cpu.tv_nsec / 1000,
        .resident_bytes = (int64_t)proc_number_after(status, "\nVmRSS:") * 1024,
        .threads = (int64_t)proc_number_after(status, "\nThreads:"),
        .open_files = count_open_files(),
        .max_files = (int64_t)MIN(files.rlim_cur, INT64_MAX),
    };
    getloadavg(&usage.load_average, 1);
    measure_recent_cpu(&usage);
    return usage;
}
