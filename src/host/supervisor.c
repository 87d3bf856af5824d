#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "host/host.h"

/* In memory that the two processes share. SIGCHLD makes the supervisor look at it. */
static struct sweep_request {
    _Atomic bool pending;
    struct sweep sweep;
    unsigned found;
    futex_event finished;
} * request;

unsigned supervisor_kill_orphans(const struct sweep *sweep)
{
    request->finished = FUTEX_EVENT_CLEAR;
    request->sweep = *sweep;
    request->sweep.spared = getpid();
    request->pending = true;
    if (kill(getppid(), SIGCHLD) < 0)
        return 0; /* the plugin has changed its user */
    while (request->pending)
        futex_event_wait(&request->finished);
    return request->found;
}

/* Returns the plugin process's wait status. */
static int supervise(pid_t plugin, int child_signals)
{
    struct pollfd events[] = {{child_signals, POLLIN, 0}, {HOST_SUPERVISOR_FD, POLLIN, 0}};
    for (;;) {
        int status;
        for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;)
            if (ended == plugin)
                return status;
        if (request->pending) {
            request->found = children_kill(&request->sweep);
            request->pending = false;
            futex_event_signal(&request->finished);
        }
        struct signalfd_siginfo signal;
        if (poll(events, 2, -1) > 0 && !events[1].revents && read(child_signals, &signal, sizeof signal) > 0)
            continue;
        if (events[1].revents) {
            kill(plugin, SIGKILL);
            waitpid(plugin, NULL, 0);
            return W_EXITCODE(0, SIGKILL);
        }
    }
}

static bool tell_daemon(struct host_end end, char *text, size_t size)
{
    return writev(HOST_SUPERVISOR_FD, (struct iovec[]){{&end, sizeof end}, {text, size}}, 2) > 0;
}

/* A process that cannot be killed, such as one under sudo, is waited for: its task has not ended before. */
static void end_descendants(void)
{
    for (bool told = false; processes_have_children();) {
        if (children_kill(&(struct sweep){.pids.after = getpid()}) & SWEEP_KILLED ||
            !processes_have_children())
            continue;
        told = told || tell_daemon((struct host_end){.has_survivors = true}, NULL, 0);
        waitpid(-1, NULL, __WALL);
    }
}

/* A command that asks for a password then fails, where it would be stopped for reading in the background. */
static void leave_terminal(void)
{
    int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (terminal >= 0) {
        ioctl(terminal, TIOCNOTTY);
        close(terminal);
    }
}

void supervisor_start(void)
{
    leave_terminal();
    /* Signals meant for the plugin's process group, or for everything called taskd, must not end us. */
    sigset_t all;
    sigset_t before;
    sigset_t children;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    int child_signals = signalfd(-1, &children, SFD_CLOEXEC);
    pid_t supervisor = getpid();
    request = mmap(NULL, sizeof *request, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    bool prepared =
        child_signals >= 0 && request != MAP_FAILED && output_open() && prctl(PR_SET_CHILD_SUBREAPER, 1) == 0;
    pid_t plugin = prepared ? fork() : -1;
    if (plugin < 0) {
        tell_daemon((struct host_end){.start_error = errno}, NULL, 0);
        _exit(EXIT_FAILURE);
    }

    if (plugin == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != supervisor)
            _exit(EXIT_FAILURE);
        close(child_signals);
        close(HOST_SUPERVISOR_FD);
        sigprocmask(SIG_SETMASK, &before, NULL);
        return;
    }

    prctl(PR_SET_NAME, "taskd-reaper");
    close(HOST_CONTROL_FD);
    close(HOST_SETTINGS_FD);
    int status = supervise(plugin, child_signals);
    if (status != 0 && processes_have_children())
        processes_kill_branches(getpid(), NULL, NULL); /* they may be in the middle of a task */
    end_descendants();
    static char text[HOST_LAST_OUTPUT_MAX];
    size_t size = output_read_rest(text);
    _exit(tell_daemon((struct host_end){.status = status}, text, size) ? EXIT_SUCCESS : EXIT_FAILURE);
}
