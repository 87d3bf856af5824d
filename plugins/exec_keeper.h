/*
 * Part of exec.c: runs a command so that none of its processes outlives it.
 *
 * A process group is not enough, since a process can leave it, and nobody signals it once taskd is killed. So
 * each command runs under a keeper: a process that adopts the command's orphans, and exits only when it has
 * no descendant left. A byte on its control socket asks it to stop them; if the socket closes, taskd is gone
 * and it kills them at once.
 *
 * Forking would cost in proportion to the size of this process, so the keeper shares our memory instead. That
 * includes the thread-local storage, errno among it, of the thread that clones it, which therefore does
 * nothing but wait. The keeper must take no lock, since the holder may have been killed, and it calls the
 * kernel through syscall(), since a sanitizer's wrappers would mistake its descriptors and signals for ours.
 */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEEPER_STACK_BYTES ((size_t)64 * 1024)
#define LAUNCH_STACK_BYTES ((size_t)16 * 1024)
#define KERNEL_SIGSET_BYTES (_NSIG / 8)
#define LINGER_MS 250 /* for the likes of `> >(tee file)`, which end just after the command */
#define LEFTOVER_GRACE_MS 1000
#define MOST_ANCESTORS 4096
#define CONTROL_FD 3
#define KEEPER_FDS 4

/* glibc's other name for clone(), which ThreadSanitizer does not take for a fork. */
int clone_unwrapped(int (*main)(void *), void *stack, int flags, void *argument, ...) __asm__("__clone");

struct keeper {
    const char *program;
    char **arguments;
    char **environment;
    const char *directory; /* or NULL */
    int fds[KEEPER_FDS];   /* the command's standard three, and the keeper's end of the control socket */
    int64_t grace_ms;      /* from SIGTERM to SIGKILL */

    /* To be read once the thread has been joined. */
    const char *failed_to; /* NULL if the command started */
    int error;
    bool ended;
    int status;
    bool cut_short; /* it was signalled before it ended */
    bool left_processes;

    pthread_t thread;
    pid_t pid;
    pid_t command;
    int child_signals;
};

static int keeper_fail(struct keeper *keeper, const char *failed_to)
{
    keeper->error = errno;
    keeper->failed_to = failed_to;
    return EXIT_FAILURE;
}

static int64_t keeper_now_ms(void)
{
    struct timespec now;
    syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* 0 if the process is gone. */
static pid_t parent_of(pid_t pid)
{
    char text[128];
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    long fd = syscall(SYS_openat, AT_FDCWD, text, O_RDONLY);
    if (fd < 0)
        return 0;
    long size = syscall(SYS_read, fd, text, sizeof text - 1);
    syscall(SYS_close, fd);
    text[size > 0 ? size : 0] = '\0';
    const char *name_end = strrchr(text, ')'); /* "pid (name) S parent ..." */
    return name_end && strlen(name_end) > strlen(") S ") ? (pid_t)strtol(name_end + strlen(") S "), NULL, 10)
                                                         : 0;
}

static bool descends_from(pid_t pid, pid_t ancestor)
{
    for (int depth = 0; pid > 1 && depth < MOST_ANCESTORS; depth++) {
        pid = parent_of(pid);
        if (pid == ancestor)
            return true;
    }
    return false;
}

static void send_signal(pid_t target, int signal)
{
    syscall(SYS_kill, target, signal);
    syscall(SYS_kill, target, SIGCONT); /* a stopped process would not act on it */
}

static void signal_descendants(struct keeper *keeper, int signal)
{
    /* Once the command is reaped, its number may come to name somebody else's group. */
    pid_t group = keeper->ended ? 0 : keeper->command;
    if (group) {
        keeper->cut_short = true;
        send_signal(-group, signal);
    }
    long processes = syscall(SYS_openat, AT_FDCWD, "/proc", O_RDONLY | O_DIRECTORY);
    _Alignas(struct dirent64) char entries[4096];
    for (long size; (size = syscall(SYS_getdents64, processes, entries, sizeof entries)) > 0;) {
        for (long at = 0; at < size;) {
            const struct dirent64 *entry = (const void *)(entries + at);
            at += entry->d_reclen;
            pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
            if (descends_from(pid, keeper->pid) && syscall(SYS_getpgid, pid) != group)
                send_signal(pid, signal);
        }
    }
    syscall(SYS_close, processes);
}

/* Returns whether any process remains. */
static bool reap(struct keeper *keeper)
{
    int status;
    long pid;
    while ((pid = syscall(SYS_wait4, -1, &status, WNOHANG | __WALL, NULL)) > 0) {
        if (pid == keeper->command && !keeper->ended) {
            keeper->ended = true;
            keeper->status = status;
        }
    }
    return pid == 0;
}

enum news { NEWS_NONE, NEWS_STOP, NEWS_OWNER_GONE };

/* Waits for a child to end or for news, at most `timeout_ms` unless that is negative. */
static enum news wait_for_news(const struct keeper *keeper, int control, int64_t timeout_ms)
{
    struct pollfd watched[] = {{.fd = keeper->child_signals, .events = POLLIN},
                               {.fd = control, .events = POLLIN}};
    struct timespec timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000000};
    syscall(SYS_ppoll, watched, 2, timeout_ms < 0 ? NULL : &timeout, NULL, 0);
    struct signalfd_siginfo scrap;
    if (watched[0].revents)
        syscall(SYS_read, keeper->child_signals, &scrap, sizeof scrap);
    if (!watched[1].revents)
        return NEWS_NONE;
    return syscall(SYS_read, control, &scrap, sizeof scrap) > 0 ? NEWS_STOP : NEWS_OWNER_GONE;
}

/* Returns early when no process remains, or on news of at least the given weight. */
static enum news wait_for_all(struct keeper *keeper, int64_t period_ms, enum news heeded)
{
    int64_t deadline_ms = keeper_now_ms() + period_ms;
    for (int64_t left_ms; reap(keeper) && (left_ms = deadline_ms - keeper_now_ms()) > 0;) {
        enum news news = wait_for_news(keeper, CONTROL_FD, left_ms);
        if (news >= heeded)
            return news;
    }
    return NEWS_NONE;
}

static void supervise(struct keeper *keeper)
{
    enum news news = NEWS_NONE;
    bool remaining = true;
    while (!keeper->ended && news == NEWS_NONE) {
        news = wait_for_news(keeper, CONTROL_FD, -1);
        remaining = reap(keeper);
    }
    if (!remaining)
        return;

    int64_t grace_ms = keeper->grace_ms;
    if (news == NEWS_NONE) {
        news = wait_for_all(keeper, LINGER_MS, NEWS_STOP);
        keeper->left_processes = reap(keeper);
        grace_ms = grace_ms < LEFTOVER_GRACE_MS ? grace_ms : LEFTOVER_GRACE_MS;
    }
    if (news != NEWS_OWNER_GONE && reap(keeper)) {
        signal_descendants(keeper, SIGTERM);
        wait_for_all(keeper, grace_ms, NEWS_OWNER_GONE);
    }
    /* Again and again, since a process may fork while the list is being read. */
    for (int64_t pause_ms = 1; reap(keeper); pause_ms += pause_ms < 1000 ? pause_ms : 0) {
        signal_descendants(keeper, SIGKILL);
        wait_for_news(keeper, -1, pause_ms);
    }
}

/* Becomes the command. */
static int launch(void *argument)
{
    struct keeper *keeper = argument;
    const sigset_t none = {0};
    keeper->command = (pid_t)syscall(SYS_getpid); /* the keeper may be killed before clone returns to it */
    syscall(SYS_setpgid, 0, 0);
    syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &none, NULL, KERNEL_SIGSET_BYTES);
    syscall(SYS_execve, keeper->program, keeper->arguments, keeper->environment);
    return keeper_fail(keeper, "run the program that settings.command names");
}

/* Leaves the keeper with its four descriptors, as 0 to 3, and no other. */
static bool arrange_descriptors(const struct keeper *keeper)
{
    long moved[KEEPER_FDS];
    for (int i = 0; i < KEEPER_FDS; i++) {
        int fd = keeper->fds[i];
        moved[i] = fd < KEEPER_FDS ? syscall(SYS_fcntl, fd, F_DUPFD, KEEPER_FDS) : fd;
    }
    for (int i = 0; i < KEEPER_FDS; i++) {
        if (syscall(SYS_dup3, moved[i], i, i == CONTROL_FD ? O_CLOEXEC : 0) < 0)
            return false;
    }
    return syscall(SYS_close_range, KEEPER_FDS, ~0U, 0) == 0;
}

/* What a program expects to inherit: default signal actions, and no descriptor too high for select(). */
static void restore_defaults(void)
{
    const struct sigaction default_action = {0};
    for (int signal = 1; signal < _NSIG; signal++)
        syscall(SYS_rt_sigaction, signal, &default_action, NULL, KERNEL_SIGSET_BYTES);
    struct rlimit64 files;
    if (syscall(SYS_prlimit64, 0, RLIMIT_NOFILE, NULL, &files) == 0 && files.rlim_cur > FD_SETSIZE) {
        files.rlim_cur = FD_SETSIZE;
        syscall(SYS_prlimit64, 0, RLIMIT_NOFILE, &files, NULL);
    }
}

static int keeper_main(void *argument)
{
    struct keeper *keeper = argument;
    keeper->pid = (pid_t)syscall(SYS_getpid);
    syscall(SYS_setpgid, 0, 0); /* a SIGKILL for our owner's group must leave us to clean up */
    syscall(SYS_prctl, PR_SET_NAME, "exec-keeper");
    if (!arrange_descriptors(keeper) || syscall(SYS_prctl, PR_SET_CHILD_SUBREAPER, 1) != 0)
        return keeper_fail(keeper, "prepare the command's process");
    restore_defaults();
    if (keeper->directory && syscall(SYS_chdir, keeper->directory) != 0)
        return keeper_fail(keeper, "enter settings.directory");

    sigset_t child_ended = {0};
    sigaddset(&child_ended, SIGCHLD);
    keeper->child_signals = (int)syscall(SYS_signalfd4, -1, &child_ended, KERNEL_SIGSET_BYTES, SFD_CLOEXEC);
    if (keeper->child_signals < 0)
        return keeper_fail(keeper, "prepare the command's process");

    _Alignas(16) char stack[LAUNCH_STACK_BYTES];
    keeper->command = clone_unwrapped(launch, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, keeper);
    if (keeper->command < 0)
        return keeper_fail(keeper, "start a process");
    supervise(keeper);
    return EXIT_SUCCESS;
}

/* The keeper has no exit signal, so no other code's SIGCHLD handler or wait() can take it from us. */
static void *lend_thread(void *argument)
{
    struct keeper *keeper = argument;
    _Alignas(16) char stack[KEEPER_STACK_BYTES];
    int pid = clone_unwrapped(keeper_main, stack + sizeof stack, CLONE_VM, keeper);
    if (pid < 0)
        keeper_fail(keeper, "start a process");
    while (pid > 0 && syscall(SYS_wait4, pid, NULL, __WCLONE, NULL) < 0 && errno == EINTR)
        continue;
    /* A keeper that was killed has left the command's processes to run on. */
    if (keeper->command > 0 && !keeper->ended)
        syscall(SYS_kill, -keeper->command, SIGKILL);
    shutdown(keeper->fds[CONTROL_FD], SHUT_RDWR);
    return NULL;
}

/* Returns 0 or an errno value. Join `thread` when the other end of the control socket becomes readable. */
static int keeper_start(struct keeper *keeper)
{
    sigset_t all;
    sigfillset(&all);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 4 * KEEPER_STACK_BYTES);
    int error = pthread_attr_setsigmask_np(&attributes, &all);
    if (!error)
        error = pthread_create(&keeper->thread, &attributes, lend_thread, keeper);
    pthread_attr_destroy(&attributes);
    return error;
}
