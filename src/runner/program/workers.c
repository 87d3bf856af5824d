/*
 * Ends the workers that a program has forked. They are not the daemon's children, so it knows them by pidfd.
 * What a dead worker has started falls to the supervisor, where it is told from the program's own by its age.
 */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/work_queue.h"
#include "runner/program/program.h"

static pid_t find_branch(pid_t supervisor, pid_t pid)
{
    enum { DEPTH_MAX = 64 };
    struct process process = {.parent = pid};
    for (int depth = 0; depth < DEPTH_MAX && process_read(process.parent, &process); depth++)
        if (process.parent == supervisor)
            return process.pid;
    return 0;
}

bool family_find(struct family *family, pid_t supervisor, pid_t program)
{
    family->command = find_branch(supervisor, program);
    family->since = processes_now();
    return family->command && process_read(supervisor, &family->supervisor);
}

bool family_has(const struct family *family, pid_t pid)
{
    return find_branch(family->supervisor.pid, pid);
}

bool has_exited(int pidfd, int timeout_ms)
{
    return TEMP_FAILURE_RETRY(poll(&(struct pollfd){pidfd, POLLIN, 0}, 1, timeout_ms)) > 0;
}

void signal_process(int pidfd, int signal)
{
    syscall(SYS_pidfd_send_signal, pidfd, signal, NULL, 0);
}

static bool is_orphan(const struct process *child, void *context)
{
    const struct family *family = context;
    return child->pid != family->command && child->started >= family->since;
}

/* Once the supervisor has been reaped, its number may be anybody's. */
static bool has_supervisor(const struct family *family)
{
    struct process now;
    return process_read(family->supervisor.pid, &now) && now.started == family->supervisor.started;
}

void worker_kill(const struct family *family, pid_t pid, int pidfd)
{
    enum { ROUNDS_MAX = 1000, ROUND_US = 1000 };
    signal_process(pidfd, SIGSTOP);
    if (!has_exited(pidfd, 0))
        processes_kill_branches(pid, NULL, NULL);
    signal_process(pidfd, SIGKILL);
    has_exited(pidfd, -1);
    for (int round = 0; round < ROUNDS_MAX && has_supervisor(family) &&
                        processes_kill_branches(family->supervisor.pid, is_orphan, (void *)family);
         round++)
        g_usleep(ROUND_US);
}

struct retirement {
    struct async_work async;
    struct family family;
    pid_t pid;
    int pidfd;
    int64_t deadline_us;
};

static void await_and_kill(struct async_work *async)
{
    g_autofree struct retirement *job = CONTAINER_OF(async, struct retirement, async);
    has_exited(job->pidfd, (int)(MAX(job->deadline_us - clock_steady_us(), 0) / 1000));
    worker_kill(&job->family, job->pid, job->pidfd);
    close(job->pidfd);
}

void worker_retire(const struct family *family, pid_t pid, int pidfd)
{
    static struct work_queue queue = WORK_QUEUE("taskd-dismiss", 1);
    struct retirement *job = g_new(struct retirement, 1);
    *job = (struct retirement){{.work = await_and_kill},
                               *family,
                               pid,
                               pidfd,
                               clock_steady_us() + (int64_t)STOP_TIMEOUT_SECONDS * G_USEC_PER_SEC};
    work_queue_add(&queue, &job->async);
}
