/*
 * A process group is not enough to end a command's processes, since a process can leave it, and nobody
 * signals it once taskd is killed. The reaper is a subreaper, so all of them stay its descendants.
 *
 * Forking would cost in proportion to the size of this process, so the reaper shares our memory instead. That
 * includes the thread-local storage, errno among it, of the thread that clones it, which therefore does
 * nothing but wait. The reaper must take no lock, since the holder may have been killed, and it calls the
 * kernel through syscall(), since a sanitizer's wrappers would mistake its descriptors and signals for ours.
 */
#include "reaper.h"

#include "host/runtime/process_tree.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define REAPER_STACK_BYTES ((size_t)64 * 1024)
#define LAUNCH_STACK_BYTES ((size_t)16 * 1024)
#define KERNEL_SIGSET_BYTES (_NSIG / 8)
#define FLUSH_MS 100 /* after a failure, for the likes of `2> >(tee file)` to pass on the last words */
#define LEFTOVER_GRACE_MS 1000
#define SCAN_PAUSE_MAX_MS 1000
#define SURVIVOR_AFTER_MS 128
#define NAMES_MAX 4

/* glibc's other name for clone(), which ThreadSanitizer does not take for a fork. */
int clone_unwrapped(int (*main)(void *), void *stack, int flags, void *argument, ...) __asm__("__clone");

/* One pass over the descendants. A daemon is a process in another session than the reaper's. */
struct scan {
    int signal; /* or 0 */
    bool signals_only_daemons;
    pid_t session;
    pid_t signalled_group;
    struct process_names signalled;
    struct process_names spared;
};

static int reaper_fail(struct reaper *reaper, const char *failed_to)
{
    reaper->error = errno;
    reaper->failed_to = failed_to;
    return EXIT_FAILURE;
}

static int64_t now_ms(void)
{
    struct timespec now;
    syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void add_name(struct process_names *names, const struct process *process)
{
    char *end = names->count > NAMES_MAX ? strrchr(names->text, ')') + 1 : strchr(names->text, '\0');
    size_t room = names->text + sizeof names->text - end;
    if (++names->count <= NAMES_MAX)
        snprintf(end, room, "%s%s (pid %d)", names->count > 1 ? ", " : "", process->name, process->pid);
    else
        snprintf(end, room, " and %u more", names->count - NAMES_MAX);
}

static void send_signal(pid_t target, int signal)
{
    syscall(SYS_kill, target, signal);
    syscall(SYS_kill, target, SIGCONT); /* a stopped process would not act on it */
}

static void visit_process(const struct process *process, const struct process *branch, void *context)
{
    (void)branch;
    struct scan *scan = context;
    bool daemon = process->session != scan->session;
    bool chosen = daemon || !scan->signals_only_daemons;
    /* Zombies too, since a process whose first thread has exited looks like one. */
    if (chosen && scan->signal && process->group != scan->signalled_group)
        send_signal(process->pid, scan->signal);
    if (process->state != 'Z')
        add_name(chosen ? &scan->signalled : &scan->spared, process);
}

static struct scan signal_descendants(struct reaper *reaper, int signal, bool only_daemons)
{
    if (reaper->group && syscall(SYS_kill, -reaper->group, 0) < 0 && errno == ESRCH)
        reaper->group = 0;
    struct scan scan = {.signal = signal,
                        .signals_only_daemons = only_daemons,
                        .session = (pid_t)syscall(SYS_getsid, 0),
                        .signalled_group = only_daemons || !signal ? 0 : reaper->group};
    if (scan.signalled_group)
        send_signal(-scan.signalled_group, signal);
    processes_each_descendant(reaper->pid, visit_process, &scan);
    return scan;
}

static void send_report(struct reaper_report report)
{
    syscall(SYS_sendto, REAPER_CONTROL_FD, &report, sizeof report, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
}

/* Returns whether any process remains. */
static bool reap(struct reaper *reaper)
{
    bool had_exited = reaper->exited;
    int status;
    long pid;
    while ((pid = syscall(SYS_wait4, -1, &status, WNOHANG | __WALL, NULL)) > 0) {
        if (pid == reaper->command_pid && !reaper->exited) {
            reaper->exited = true;
            reaper->status = status;
        } else if (had_exited && !reaper->killed.count && WIFEXITED(status) && WEXITSTATUS(status)) {
            reaper->background_exit_code = WEXITSTATUS(status);
        }
    }
    return pid == 0;
}

/* Waits for a child to end or for an order, at most `timeout_ms` unless that is negative. */
static enum reaper_order wait_for_event(struct reaper *reaper, int64_t timeout_ms)
{
    struct pollfd watched[] = {{.fd = reaper->child_signals, .events = POLLIN},
                               {.fd = reaper->owner_is_gone ? -1 : REAPER_CONTROL_FD, .events = POLLIN}};
    struct timespec timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000000};
    syscall(SYS_ppoll, watched, 2, timeout_ms < 0 ? NULL : &timeout, NULL, 0);
    struct signalfd_siginfo ignored;
    if (watched[0].revents)
        syscall(SYS_read, reaper->child_signals, &ignored, sizeof ignored);
    char order = ORDER_NONE;
    if (watched[1].revents && syscall(SYS_read, REAPER_CONTROL_FD, &order, 1) <= 0)
        reaper->owner_is_gone = true;
    if (order == ORDER_CLOSE_INPUT)
        syscall(SYS_close, REAPER_INPUT_FD);
    return reaper->owner_is_gone ? ORDER_KILL : order;
}

/* Returns early when no process remains, or with an order of at least the given weight. */
static enum reaper_order wait_for_all(struct reaper *reaper, int64_t period_ms, enum reaper_order heeded)
{
    int64_t deadline_ms = now_ms() + period_ms;
    for (int64_t left_ms; reap(reaper) && (left_ms = deadline_ms - now_ms()) > 0;) {
        enum reaper_order order = wait_for_event(reaper, left_ms);
        if (order >= heeded)
            return order;
    }
    return ORDER_NONE;
}

/* Nothing announces a call of setsid, so the descendants are scanned again and again for new daemons. */
static enum reaper_order wait_for_background(struct reaper *reaper, int64_t daemon_grace_ms)
{
    enum reaper_order order = ORDER_NONE;
    int64_t kill_at_ms = 0; /* 0 while no daemon has had SIGTERM */
    for (int64_t pause_ms = 4; order == ORDER_NONE && reap(reaper);) {
        int64_t scanned_at_ms = now_ms();
        int signal = !kill_at_ms ? SIGTERM : scanned_at_ms >= kill_at_ms ? SIGKILL : 0;
        struct scan scan = signal_descendants(reaper, signal, true);
        if (!scan.signalled.count) {
            kill_at_ms = 0;
        } else if (!kill_at_ms) {
            kill_at_ms = scanned_at_ms + daemon_grace_ms;
            reaper->killed = scan.signalled;
        }
        if (scan.spared.count || scan.signalled.count)
            send_report(
                (struct reaper_report){REPORT_BACKGROUND, scan.spared.count ? scan.spared : scan.signalled});
        pause_ms = MIN(2 * pause_ms, SCAN_PAUSE_MAX_MS);
        int64_t until_kill_ms = kill_at_ms - scanned_at_ms;
        order = wait_for_all(reaper, until_kill_ms > 0 ? MIN(until_kill_ms, pause_ms) : pause_ms, ORDER_STOP);
    }
    return order;
}

/* Again and again, since a process may fork while the list is being read, or belong to another user. */
static void kill_all(struct reaper *reaper)
{
    for (int64_t pause_ms = 1; reap(reaper); pause_ms = MIN(2 * pause_ms, SCAN_PAUSE_MAX_MS)) {
        struct scan scan = signal_descendants(reaper, SIGKILL, false);
        if (pause_ms >= SURVIVOR_AFTER_MS && scan.signalled.count)
            send_report((struct reaper_report){REPORT_SURVIVORS, scan.signalled});
        wait_for_event(reaper, pause_ms);
    }
}

static void supervise(struct reaper *reaper)
{
    enum reaper_order order = ORDER_NONE;
    bool remaining = true;
    while (!reaper->exited && order < ORDER_STOP) {
        order = wait_for_event(reaper, -1);
        remaining = reap(reaper);
    }
    if (!remaining)
        return;

    bool failed = reaper->exited && reaper->status != 0;
    int64_t leftover_grace_ms = MIN(reaper->grace_ms, LEFTOVER_GRACE_MS);
    if (order < ORDER_STOP)
        order = failed ? wait_for_all(reaper, FLUSH_MS, ORDER_STOP)
                       : wait_for_background(reaper, leftover_grace_ms);
    if (order != ORDER_KILL && reap(reaper)) {
        reaper->cut_short = !failed;
        if (failed) /* named first, since they may be gone a moment after the signal */
            reaper->killed = signal_descendants(reaper, 0, false).signalled;
        signal_descendants(reaper, SIGTERM, false);
        wait_for_all(reaper, failed ? leftover_grace_ms : reaper->grace_ms, ORDER_KILL);
    }
    kill_all(reaper);
}

/* Becomes the command. */
static int launch(void *argument)
{
    struct reaper *reaper = argument;
    const sigset_t none = {0};
    /* Set here, since the reaper may be killed before clone returns to it. */
    reaper->group = reaper->command_pid = (pid_t)syscall(SYS_getpid);
    syscall(SYS_setpgid, 0, 0);
    syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &none, NULL, KERNEL_SIGSET_BYTES);
    syscall(SYS_execve, reaper->command->program, reaper->command->arguments, reaper->command->environment);
    return reaper_fail(reaper, "run the program that settings.command names");
}

/* Leaves the reaper with its own descriptors, numbered from 0, and no other. */
static bool arrange_descriptors(const struct reaper *reaper)
{
    int count = reaper->fds[REAPER_INPUT_FD] < 0 ? REAPER_INPUT_FD : REAPER_FDS;
    long moved[REAPER_FDS];
    for (int i = 0; i < count; i++) {
        int fd = reaper->fds[i];
        moved[i] = fd < REAPER_FDS ? syscall(SYS_fcntl, fd, F_DUPFD, REAPER_FDS) : fd;
    }
    for (int i = 0; i < count; i++) {
        if (syscall(SYS_dup3, moved[i], i, i >= REAPER_CONTROL_FD ? O_CLOEXEC : 0) < 0)
            return false;
    }
    return syscall(SYS_close_range, count, ~0U, 0) == 0;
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

static int reaper_main(void *argument)
{
    struct reaper *reaper = argument;
    reaper->pid = (pid_t)syscall(SYS_getpid);
    syscall(SYS_setpgid, 0, 0); /* a SIGKILL for our owner's group must leave us to clean up */
    syscall(SYS_prctl, PR_SET_NAME, "exec-reaper");
    if (!arrange_descriptors(reaper))
        return reaper_fail(
            reaper, "close descriptors with close_range, which Linux 5.9 has and a sandbox must allow");
    if (syscall(SYS_prctl, PR_SET_CHILD_SUBREAPER, 1) != 0)
        return reaper_fail(reaper, "prepare the command's process");
    restore_defaults();
    if (reaper->command->directory && syscall(SYS_chdir, reaper->command->directory) != 0)
        return reaper_fail(reaper, "enter settings.directory");

    sigset_t child_ended = {0};
    sigaddset(&child_ended, SIGCHLD);
    reaper->child_signals = (int)syscall(SYS_signalfd4, -1, &child_ended, KERNEL_SIGSET_BYTES, SFD_CLOEXEC);
    if (reaper->child_signals < 0)
        return reaper_fail(reaper, "prepare the command's process");

    _Alignas(16) char stack[LAUNCH_STACK_BYTES];
    if (clone_unwrapped(launch, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, reaper) < 0)
        return reaper_fail(reaper, "start a process");
    taskd_set_process(reaper->task, reaper->pid); /* only now: until its exec, the command has our memory */
    supervise(reaper);
    syscall(SYS_getrusage, RUSAGE_CHILDREN, &reaper->usage);
    reaper->finished = true;
    return EXIT_SUCCESS;
}

static void wait_for_exit(pid_t reaper)
{
    int status;
    /* A reaper that stayed stopped could not stop its command. */
    while (TEMP_FAILURE_RETRY(syscall(SYS_wait4, reaper, &status, __WCLONE | WUNTRACED, NULL)) > 0 &&
           WIFSTOPPED(status))
        syscall(SYS_kill, reaper, SIGCONT);
}

/* The reaper has no exit signal, so no other code's SIGCHLD handler or wait() can take it from us. */
static void *lend_thread(void *argument)
{
    struct reaper *reaper = argument;
    _Alignas(16) char stack[REAPER_STACK_BYTES];
    int pid = clone_unwrapped(reaper_main, stack + sizeof stack, CLONE_VM, reaper);
    if (pid < 0)
        reaper_fail(reaper, "start a process");
    else
        wait_for_exit(pid);
    /* A reaper that was killed has left the command's processes to run on. */
    if (reaper->group && !reaper->finished)
        syscall(SYS_kill, -reaper->group, SIGKILL);
    shutdown(reaper->fds[REAPER_CONTROL_FD], SHUT_RDWR);
    return NULL;
}

int reaper_start(struct reaper *reaper)
{
    sigset_t all;
    sigfillset(&all);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 4 * REAPER_STACK_BYTES);
    int error = pthread_attr_setsigmask_np(&attributes, &all);
    if (!error)
        error = pthread_create(&reaper->thread, &attributes, lend_thread, reaper);
    pthread_attr_destroy(&attributes);
    return error;
}
