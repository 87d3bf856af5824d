/*
 * The CPU time and peak memory of an attempt that has a process to itself. A short attempt is not measured,
 * and pays for one reading of a clock in each millisecond at most.
 */
#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "host/runtime/process_tree.h"
#include "runner/core/host.h"

#define BASELINE_AGE_MAX_US 1000
#define MEASURED_RUN_MIN_US 10000

int64_t process_cpu_us(pid_t pid)
{
    clockid_t clock;
    return clock_getcpuclockid(pid, &clock) == 0 ? cpu_clock_us(clock) : 0;
}

int64_t process_read_size(pid_t pid, const char *file, const char *label)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/%s", pid, file), *text = NULL;
    const char *line = g_file_get_contents(path, &text, NULL, NULL) ? strstr(text, label) : NULL;
    return line ? g_ascii_strtoll(line + strlen(label), NULL, 10) * 1024 : 0;
}

/* Since the last time that it was taken. */
static int64_t take_peak_bytes(struct usage_baseline *baseline, const struct process *process)
{
    static const char reset_peak[] = "5";
    /* Without a page fault the process cannot have grown, which spares the two costly files. */
    if (baseline->resident_bytes && process->page_faults == baseline->page_faults)
        return baseline->resident_bytes;
    pid_t pid = process->pid;
    int64_t peak = process_read_size(pid, "status", "\nVmHWM:");
    g_autofree char *path = g_strdup_printf("/proc/%d/clear_refs", pid);
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    bool was_reset = fd >= 0 && write(fd, reset_peak, strlen(reset_peak)) > 0;
    close_if_open(fd);
    baseline->page_faults = process->page_faults;
    baseline->resident_bytes = was_reset ? process->resident_pages * getpagesize() : 0;
    return was_reset ? peak : 0;
}

void usage_begin(struct channel *channel, pid_t pid)
{
    struct usage_baseline *baseline = &channel->baseline;
    int64_t now_us = clock_steady_us();
    if (pid != baseline->pid) {
        *baseline = (struct usage_baseline){0};
        if (clock_getcpuclockid(pid, &baseline->clock) != 0)
            return;
        baseline->pid = pid;
    }
    baseline->began_us = now_us;
    if (now_us - baseline->read_at_us <= BASELINE_AGE_MAX_US)
        return;
    baseline->read_at_us = now_us;
    baseline->cpu_us = cpu_clock_us(baseline->clock);
}

void usage_end(struct channel *channel)
{
    struct usage_baseline *baseline = &channel->baseline;
    struct process process;
    if (!baseline->pid || clock_steady_us() - baseline->began_us < MEASURED_RUN_MIN_US ||
        !process_read(baseline->pid, &process))
        return;
    int64_t own_us = cpu_clock_us(baseline->clock) - baseline->cpu_us;
    int64_t children_ms = process.reaped_cpu_ms - baseline->reaped_cpu_ms;
    baseline->reaped_cpu_ms = process.reaped_cpu_ms;
    if (own_us >= 0)
        channel->call->usage =
            (struct call_usage){true, own_us / 1000 + children_ms, take_peak_bytes(baseline, &process)};
}
