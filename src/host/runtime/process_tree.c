#include "host/runtime/process_tree.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define ANCESTORS_MAX 4096
#define TICKS_A_SECOND 100 /* USER_HZ, which is part of the kernel's interface */

/* Fields of /proc/PID/stat, counted from 1. */
enum {
    FIELD_STATE = 3,
    FIELD_PARENT,
    FIELD_GROUP,
    FIELD_SESSION,
    FIELD_MINOR_FAULTS = 10,
    FIELD_MAJOR_FAULTS = 12,
    FIELD_REAPED_USER = 16,
    FIELD_REAPED_SYSTEM,
    FIELD_STARTED = 22,
    FIELD_RESIDENT = 24
};

uint64_t processes_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * TICKS_A_SECOND + now.tv_nsec / (1000000000 / TICKS_A_SECOND);
}

int64_t cpu_clock_us(clockid_t clock)
{
    struct timespec used = {0};
    clock_gettime(clock, &used);
    return (int64_t)used.tv_sec * 1000000 + used.tv_nsec / 1000;
}

bool process_read(pid_t pid, struct process *process)
{
    char text[512];
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    long fd = syscall(SYS_openat, AT_FDCWD, text, O_RDONLY);
    if (fd < 0)
        return false;
    long size = syscall(SYS_read, fd, text, sizeof text - 1);
    syscall(SYS_close, fd);
    text[size > 0 ? size : 0] = '\0';

    /* "pid (name) state parent ...", where the name may hold anything. */
    const char *name = strchr(text, '(');
    const char *gap = strrchr(text, ')');
    if (!name || !gap)
        return false;
    *process = (struct process){.pid = pid};
    for (size_t i = 0; ++name < gap && i < sizeof process->name - 1; i++)
        process->name[i] = *name >= ' ' && *name <= '~' ? *name : '?';
    const char *fields[FIELD_RESIDENT + 1];
    for (int field = FIELD_STATE; field <= FIELD_RESIDENT; field++) {
        gap = strchr(gap + 1, ' ');
        if (!gap)
            return false;
        fields[field] = gap + 1;
    }
    process->state = *fields[FIELD_STATE];
    process->parent = (pid_t)strtol(fields[FIELD_PARENT], NULL, 10);
    process->group = (pid_t)strtol(fields[FIELD_GROUP], NULL, 10);
    process->session = (pid_t)strtol(fields[FIELD_SESSION], NULL, 10);
    process->started = strtoull(fields[FIELD_STARTED], NULL, 10);
    process->reaped_cpu_ms =
        (strtoll(fields[FIELD_REAPED_USER], NULL, 10) + strtoll(fields[FIELD_REAPED_SYSTEM], NULL, 10)) *
        (1000 / TICKS_A_SECOND);
    process->page_faults =
        strtoll(fields[FIELD_MINOR_FAULTS], NULL, 10) + strtoll(fields[FIELD_MAJOR_FAULTS], NULL, 10);
    process->resident_pages = strtoll(fields[FIELD_RESIDENT], NULL, 10);
    return true;
}

/* A process older than the ancestor ends the search, so most cost one read. */
static bool find_branch(struct process *process, const struct process *ancestor)
{
    for (int depth = 0; depth < ANCESTORS_MAX && process->started >= ancestor->started; depth++) {
        if (process->parent == ancestor->pid)
            return true;
        if (!process_read(process->parent, process))
            break;
    }
    return false;
}

void processes_each_descendant(pid_t ancestor,
                               void (*visit)(const struct process *, const struct process *branch,
                                             void *context),
                               void *context)
{
    struct process root;
    if (!process_read(ancestor, &root))
        return;
    long folder = syscall(SYS_openat, AT_FDCWD, "/proc", O_RDONLY | O_DIRECTORY);
    _Alignas(struct dirent64) char entries[4096];
    for (long size; (size = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0;) {
        for (long at = 0; at < size;) {
            const struct dirent64 *entry = (const void *)(entries + at);
            at += entry->d_reclen;
            pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
            struct process process;
            if (pid <= 0 || !process_read(pid, &process))
                continue;
            struct process branch = process;
            if (find_branch(&branch, &root))
                visit(&process, &branch, context);
        }
    }
    syscall(SYS_close, folder);
}

struct victims {
    bool (*chooses)(const struct process *, void *);
    void *context;
    pid_t *pids;
    size_t count;
};

static void stop_if_chosen(const struct process *process, const struct process *branch, void *context)
{
    struct victims *victims = context;
    if (victims->chooses && !victims->chooses(branch, victims->context))
        return;
    pid_t *grown = reallocarray(victims->pids, victims->count + 1, sizeof *grown);
    victims->pids = grown ?: victims->pids;
    if (kill(process->pid, grown ? SIGSTOP : SIGKILL) == 0 && grown)
        grown[victims->count++] = process->pid;
}

/* All are stopped first, or a reader could take its writer's death for the end of its input, and act on it.
 */
size_t processes_kill_branches(pid_t ancestor, bool (*chooses)(const struct process *, void *), void *context)
{
    struct victims victims = {chooses, context, NULL, 0};
    processes_each_descendant(ancestor, stop_if_chosen, &victims);
    for (size_t i = victims.count; i-- > 0;)
        kill(victims.pids[i], SIGKILL);
    for (size_t i = 0; i < victims.count; i++)
        TEMP_FAILURE_RETRY(waitpid(victims.pids[i], NULL, 0));
    free(victims.pids);
    return victims.count;
}
