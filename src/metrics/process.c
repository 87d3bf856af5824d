#include "metrics/process.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

#include "base/clock.h"
#include "metrics/machine.h"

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
    g_autofree char *status = NULL;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
    getrlimit(RLIMIT_NOFILE, &files);
    g_file_get_contents("/proc/self/status", &status, NULL, NULL);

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
