#include "metrics/machine.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

#define CGROUP_ROOT "/sys/fs/cgroup"

/* The columns of a "cpuN" line. Those after them are already counted in these. */
enum { USER, NICE, SYSTEM, IDLE, IOWAIT, IRQ, SOFTIRQ, STEAL, COLUMNS };

uint64_t proc_number_after(const char *text, const char *label)
{
    const char *found = text ? strstr(text, label) : NULL;
    return found ? strtoull(found + strlen(label), NULL, 10) : 0;
}

static void read_processors(struct machine_sample *sample)
{
    g_autofree char *text = NULL;
    cpu_set_t allowed;
    if (!g_file_get_contents("/proc/stat", &text, NULL, NULL))
        return;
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

/* A quota may be set on any ancestor. */
static uint64_t read_throttled(void)
{
    g_autofree char *groups = NULL;
    char *path =
        g_file_get_contents("/proc/self/cgroup", &groups, NULL, NULL) ? strstr(groups, "0::/") : NULL;
    if (!path)
        return 0;
    path = g_strchomp(path + strlen("0::"));

    uint64_t throttled = 0;
    for (char *end = path + (path[1] ? strlen(path) : 0); end; end = strrchr(path, '/')) {
        *end = '\0';
        g_autofree char *file = g_strconcat(CGROUP_ROOT, path, "/cpu.stat", NULL);
        g_autofree char *text = NULL;
        if (g_file_get_contents(file, &text, NULL, NULL))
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

double machine_busy_share(const struct machine_sample *before, const struct machine_sample *after)
{
    const uint64_t fewest_ticks = 5;
    if (!before->taken_us || after->processors != before->processors ||
        after->total_ticks < before->total_ticks + fewest_ticks)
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
    bool held_back = (double)after->throttled - (double)before->throttled > periods / 4;
    return held_back ? 0 : (1 - busy) * after->processors;
}
