/* The processes that the plugin has started: counting their CPU time, and killing them. */
#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "host/host.h"

static bool is_child(idtype_t kind, pid_t pid, int flags)
{
    siginfo_t ignored;
    return waitid(kind, pid, &ignored, WEXITED | WNOHANG | WNOWAIT | flags) == 0;
}

bool processes_have_children(void)
{
    return is_child(P_ALL, 0, __WALL);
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

struct strays {
    uint64_t since;
    bool all;
    bool has_orphans;
};

static bool is_stray(const struct process *child, void *context)
{
    struct strays *strays = context;
    if (child->started < strays->since || child->pid == getpid())
        return false;
    bool orphan = child->parent != getpid();
    strays->has_orphans |= orphan;
    return strays->all || (!orphan && is_child(P_PID, child->pid, __WNOTHREAD));
}

bool processes_kill_strays(uint64_t since, bool all)
{
    enum { ROUNDS = 100 };
    struct strays strays = {since, all, false};
    for (int round = 0; round < ROUNDS; round++) {
        strays.has_orphans = false;
        size_t killed = processes_kill_branches(getpid(), is_stray, &strays);
        if (killed + processes_kill_branches(getppid(), is_stray, &strays) == 0)
            break;
        usleep(1000); /* for the supervisor to reap the rest */
    }
    return !strays.has_orphans;
}

/*
 * Kills this process's children without reading about anybody else's.
 *
 * The kernel has no list of children to offer, but waitid says cheaply whether one number is a child, and
 * numbers are handed out in order. So it is enough to ask about those handed out since the last search. Only
 * if they may have come full circle is /proc listed. What a killed child leaves behind goes to the
 * supervisor.
 */

/* A quarter of the smallest usual pid_max, and more than any machine forks in RECOUNT_NS. */
enum { PID_SPAN_MAX = 8192, RECOUNT_NS = 20 * 1000 * 1000 };

/* The number that ends the first line with this prefix, or 0. */
static uint64_t read_counter(const char *path, const char *prefix)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    uint64_t counter = 0;
    char *line = NULL;
    for (size_t size = 0; !counter && getline(&line, &size, file) > 0;)
        if (strncmp(line, prefix, strlen(prefix)) == 0)
            counter = strtoull(strrchr(line, ' ') ?: line, NULL, 10);
    free(line);
    fclose(file);
    return counter;
}

static pid_t newest_pid(void)
{
    return (pid_t)read_counter("/proc/loadavg", "");
}

struct pid_range pids_take_new(void)
{
    static pid_t newest;
    static uint64_t forks;
    static int64_t counted_ns;
    struct pid_range pids = {.after = newest, .complete = true};
    if (!forks || monotonic_ns() - counted_ns > RECOUNT_NS) {
        uint64_t before = forks;
        counted_ns = monotonic_ns();
        forks = read_counter("/proc/stat", "processes ");
        pids.complete = before && forks - before <= PID_SPAN_MAX;
    }
    pids.last = newest = newest_pid();
    return pids;
}

struct round {
    const struct sweep *sweep;
    unsigned found;
    bool changed;
    pid_t last_killed;
};

static void kill_if_child(struct round *round, pid_t pid)
{
    siginfo_t ended = {0};
    struct process process;
    if (pid == round->sweep->spared || waitid(P_PID, pid, &ended, WEXITED | WNOHANG | WNOWAIT | __WALL) < 0 ||
        (round->sweep->since && process_read(pid, &process) && process.started < round->sweep->since))
        return;
    if (ended.si_pid) {
        waitpid(pid, NULL, WNOHANG | __WALL);
    } else if (kill(pid, SIGKILL) == 0) {
        round->found |= SWEEP_KILLED;
        round->last_killed = pid;
    } else {
        round->found |= SWEEP_SURVIVORS;
        return;
    }
    round->changed = true;
}

static bool is_within(struct pid_range pids, int span)
{
    return pids.complete && pids.after > 0 && pids.last >= pids.after && pids.last - pids.after <= span;
}

static void search(struct round *round, struct pid_range pids)
{
    if (is_within(pids, PID_SPAN_MAX)) {
        for (pid_t pid = pids.after + 1; pid <= pids.last; pid++)
            kill_if_child(round, pid);
        return;
    }
    DIR *proc = opendir("/proc");
    if (!proc)
        return;
    for (const struct dirent *entry; (entry = readdir(proc));)
        if (entry->d_name[0] >= '1' && entry->d_name[0] <= '9')
            kill_if_child(round, (pid_t)strtol(entry->d_name, NULL, 10));
    closedir(proc);
}

/* Returns whether another round is needed: it finds what a victim left, or forked in its last moment. */
static bool run_round(const struct sweep *sweep, struct pid_range pids, unsigned *found)
{
    struct round round = {.sweep = sweep, .found = *found & SWEEP_KILLED};
    search(&round, pids);
    if (round.last_killed)
        TEMP_FAILURE_RETRY(waitpid(round.last_killed, NULL, __WALL));
    *found = round.found;
    return round.changed;
}

unsigned children_kill(const struct sweep *sweep)
{
    enum { NEAREST = 32, NEARBY = 2048 };
    struct pid_range pids = sweep->pids;
    unsigned found = 0;
    /* Most children are started early, and once there are none left the rest of a wide range is spared. */
    for (int span = NEAREST; span <= NEARBY && !is_within(pids, span) && processes_have_children(); span *= 4)
        while (run_round(sweep, (struct pid_range){pids.after, pids.after + span, true}, &found))
            continue;
    while (processes_have_children() && run_round(sweep, pids, &found))
        pids.last = newest_pid();
    return found;
}
