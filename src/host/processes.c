/* Finds descendants through /proc, since a process can leave its group and session but not its ancestry. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "host/host.h"

struct process {
    pid_t pid;
    pid_t parent;
    uint64_t started;
    bool doomed;
};

struct census {
    struct process *processes;
    size_t count;
};

static bool read_process(pid_t pid, struct process *process)
{
    char text[1024];
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t size = read(fd, text, sizeof text - 1);
    close(fd);
    text[size > 0 ? size : 0] = '\0';

    /* The second field is the program's name, which may hold anything. */
    *process = (struct process){.pid = pid};
    const char *gap = strrchr(text, ')');
    for (int field = 3; gap && (gap = strchr(gap + 1, ' ')); field++) {
        if (field == 4)
            process->parent = (pid_t)strtol(gap, NULL, 10);
        if (field == 22) {
            process->started = strtoull(gap, NULL, 10);
            return true;
        }
    }
    return false;
}

uint64_t process_start_time(pid_t pid)
{
    struct process process;
    return read_process(pid, &process) ? process.started : UINT64_MAX;
}

static struct census take_census(uint64_t since)
{
    struct census census = {0};
    DIR *proc = opendir("/proc");
    if (!proc)
        return census;
    for (const struct dirent *entry; (entry = readdir(proc));) {
        struct process process;
        if (entry->d_name[0] < '1' || entry->d_name[0] > '9' ||
            !read_process((pid_t)strtol(entry->d_name, NULL, 10), &process) || process.started < since)
            continue;
        struct process *grown = reallocarray(census.processes, census.count + 1, sizeof process);
        if (!grown)
            break;
        census.processes = grown;
        census.processes[census.count++] = process;
    }
    closedir(proc);
    return census;
}

/*
 * Kills the doomed and their descendants. Returns how many could be signalled. All are stopped first, or a
 * reader could take its writer's death for the end of its input, and act on half of it.
 */
static size_t kill_doomed(struct census census)
{
    size_t *queue = calloc(census.count + 1, sizeof *queue);
    size_t length = 0;
    size_t killed = 0;
    for (size_t i = 0; queue && i < census.count; i++)
        if (census.processes[i].doomed)
            queue[length++] = i;
    for (size_t next = 0; next < length; next++) {
        pid_t pid = census.processes[queue[next]].pid;
        kill(pid, SIGSTOP);
        for (size_t i = 0; i < census.count; i++)
            if (census.processes[i].parent == pid && !census.processes[i].doomed) {
                census.processes[i].doomed = true;
                queue[length++] = i;
            }
    }
    while (length > 0)
        killed += kill(census.processes[queue[--length]].pid, SIGKILL) == 0;
    free(queue);
    return killed;
}

static bool is_child(idtype_t kind, pid_t pid, int flags)
{
    siginfo_t ignored;
    return waitid(kind, pid, &ignored, WEXITED | WNOHANG | WNOWAIT | flags) == 0;
}

static void reap_doomed_children(struct census census)
{
    for (size_t i = 0; i < census.count; i++)
        if (census.processes[i].doomed && kill(census.processes[i].pid, 0) == 0)
            TEMP_FAILURE_RETRY(waitpid(census.processes[i].pid, NULL, 0));
}

bool processes_have_children(void)
{
    return is_child(P_ALL, 0, __WALL);
}

void processes_kill_descendants(void)
{
    struct census census = take_census(process_start_time(getpid()));
    for (size_t i = 0; i < census.count; i++)
        census.processes[i].doomed = census.processes[i].parent == getpid();
    kill_doomed(census);
    free(census.processes);
}

uint64_t processes_now(void)
{
    enum { TICKS_A_SECOND = 100 }; /* USER_HZ, which is part of the kernel's interface */
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * TICKS_A_SECOND + now.tv_nsec / (1000000000 / TICKS_A_SECOND);
}

int64_t processes_take_cpu_us(void)
{
    static _Atomic int64_t taken_us;
    struct rusage reaped;
    getrusage(RUSAGE_CHILDREN, &reaped);
    int64_t total_us = (reaped.ru_utime.tv_sec + reaped.ru_stime.tv_sec) * 1000000 + reaped.ru_utime.tv_usec +
                       reaped.ru_stime.tv_usec;
    int64_t before_us = atomic_exchange(&taken_us, total_us);
    return total_us > before_us ? total_us - before_us : 0;
}

/* A child either still exists, or has been reaped and has added its page faults to ours. */
static long faults_of_reaped(void)
{
    struct rusage reaped;
    getrusage(RUSAGE_CHILDREN, &reaped);
    return reaped.ru_minflt;
}

bool processes_ever_started(void)
{
    return processes_have_children() || faults_of_reaped() > 0;
}

bool processes_reaped_since_last_call(void)
{
    static long seen;
    long before = seen;
    seen = faults_of_reaped();
    /* A plugin may have the kernel reap its children, which then leave no trace. */
    struct sigaction on_child;
    return seen != before || (sigaction(SIGCHLD, NULL, &on_child) == 0 &&
                              (on_child.sa_handler == SIG_IGN || on_child.sa_flags & SA_NOCLDWAIT));
}

bool processes_kill_strays(uint64_t since, bool all)
{
    enum { ROUNDS = 100 };
    pid_t runner = getpid();
    pid_t warden = getppid();
    bool orphans = false;
    size_t killed = 1;
    for (int round = 0; killed > 0 && round < ROUNDS; round++) {
        struct census census = take_census(since);
        orphans = false;
        for (size_t i = 0; i < census.count; i++) {
            struct process *process = &census.processes[i];
            bool orphan = process->parent == warden && process->pid != runner;
            orphans |= orphan;
            if (process->parent == runner)
                process->doomed = all || is_child(P_PID, process->pid, __WNOTHREAD);
            else
                process->doomed = all && orphan;
        }
        killed = kill_doomed(census);
        reap_doomed_children(census);
        free(census.processes);
        if (killed > 0)
            usleep(1000); /* for the warden to reap the rest */
    }
    return !orphans;
}
