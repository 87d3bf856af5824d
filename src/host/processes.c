/* What the plugin has started. */
#include <signal.h>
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
