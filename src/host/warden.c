#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "host/host.h"

/* Returns the runner's wait status. */
static int watch_over(pid_t runner, int child_signals)
{
    struct pollfd events[] = {{child_signals, POLLIN, 0}, {HOST_LIFELINE_FD, POLLIN, 0}};
    for (;;) {
        int status;
        for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;)
            if (ended == runner)
                return status;
        struct signalfd_siginfo signal;
        if (poll(events, 2, -1) > 0 && !events[1].revents && read(child_signals, &signal, sizeof signal) > 0)
            continue;
        if (events[1].revents) {
            kill(runner, SIGKILL);
            return W_EXITCODE(0, SIGKILL);
        }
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

void warden_start(void)
{
    leave_terminal();
    /* Signals meant for the plugin's process group, or for everything called taskd, must not end the warden.
     */
    sigset_t all;
    sigset_t before;
    sigset_t children;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    int child_signals = signalfd(-1, &children, SFD_CLOEXEC);
    pid_t warden = getpid();
    pid_t runner = child_signals < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 ? -1 : fork();
    if (runner < 0) {
        report_send((struct report_header){.kind = REPORT_FAILED, .error_number = errno}, "");
        _exit(EXIT_FAILURE);
    }

    if (runner == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != warden)
            _exit(EXIT_FAILURE);
        close(child_signals);
        close(HOST_LIFELINE_FD);
        sigprocmask(SIG_SETMASK, &before, NULL);
        return;
    }

    prctl(PR_SET_NAME, "taskd-warden");
    close(HOST_CONTROL_FD);
    close(HOST_SETTINGS_FD);
    int status = watch_over(runner, child_signals);
    if (status == W_EXITCODE(0, SIGKILL))
        waitpid(runner, NULL, 0); /* first, so that most hosts end without a search through /proc */
    processes_kill_all();
    _exit(write(HOST_LIFELINE_FD, &status, sizeof status) == sizeof status ? EXIT_SUCCESS : EXIT_FAILURE);
}
