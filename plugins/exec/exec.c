/*
 * The `exec` handler: runs settings.command under a reaper, and stays until all of its processes have ended.
 * No message quotes a setting, since any of them may be a secret.
 */
#include "command.h"
#include "output.h"
#include "reaper.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KILL_MARGIN_MS 1000
#define SMALL_HOST_KB 8192
#define RESET_PEAK "5" /* for clear_refs; see proc(5) */
#define START_PAUSE_MAX_MS 1000
/* For a task without a timeout: bounds the wait to start, for background processes, and after an overflow. */
#define WAIT_MAX_MS 3600000

/* The channels are the standard three and the control socket. */
enum { CHANNELS = REAPER_CONTROL_FD + 1 };

/* One try at starting the command, and what follows if it does start. */
struct run {
    taskd_task *task;
    const struct command *command;
    struct output *output;
    struct reaper reaper;
    int fds[CHANNELS]; /* our ends */
    size_t input_written;
    int64_t deadline_ms; /* or 0 */
    bool stopping;
    bool overdue;
    struct process_names background;
};

static int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

TASKD_PRINTF(2) static void set_reason(taskd_task *task, const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    taskd_set_reason(task, text);
}

/* Both ends of each stay open here until the command has ended, so that no write can raise SIGPIPE. */
static bool open_channels(struct run *run)
{
    for (int i = 0; i < CHANNELS; i++) {
        if (i == STDOUT_FILENO && run->command->logs_stdout)
            continue;
        int ends[2];
        if (i == REAPER_CONTROL_FD ? socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends)
                                   : pipe2(ends, O_CLOEXEC))
            return false;
        run->fds[i] = ends[i == STDIN_FILENO];
        run->reaper.fds[i] = ends[i != STDIN_FILENO];
    }
    /* One pipe for both keeps them in order. */
    if (run->command->logs_stdout)
        run->reaper.fds[STDOUT_FILENO] = fcntl(run->reaper.fds[STDERR_FILENO], F_DUPFD_CLOEXEC, 0);
    return run->reaper.fds[STDOUT_FILENO] >= 0 && fcntl(run->fds[STDIN_FILENO], F_SETFL, O_NONBLOCK) == 0;
}

static void close_fd(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static void send_order(const struct run *run, char order)
{
    TEMP_FAILURE_RETRY(send(run->fds[REAPER_CONTROL_FD], &order, 1, MSG_NOSIGNAL));
}

/* Returns whether all of it is written. */
static bool write_input(struct run *run)
{
    size_t left = run->command->input_size - run->input_written;
    ssize_t written =
        left ? write(run->fds[STDIN_FILENO], run->command->input + run->input_written, left) : 0;
    run->input_written += MAX(written, 0);
    if (run->input_written < run->command->input_size)
        return false;
    close_fd(&run->fds[STDIN_FILENO]);
    return true;
}

static void start_deadline(struct run *run)
{
    if (!run->deadline_ms && taskd_timeout_ms(run->task) <= 0)
        run->deadline_ms = now_ms() + WAIT_MAX_MS;
}

/* False once the reaper has gone. */
static bool read_report(struct run *run)
{
    struct reaper_report report;
    if (TEMP_FAILURE_RETRY(read(run->fds[REAPER_CONTROL_FD], &report, sizeof report)) != sizeof report)
        return false;
    if (report.kind == REPORT_SURVIVORS) {
        /* A reason that changes after the request to stop keeps taskd from killing the host's other tasks. */
        set_reason(run->task, "%swaiting for processes that taskd cannot kill, such as another user's: %s",
                   run->stopping ? "still " : "", report.names.text);
    } else {
        run->background = report.names;
        start_deadline(run);
        set_reason(run->task, "the command has exited; waiting for its background processes: %s",
                   report.names.text);
    }
    return true;
}

static void drain_output(struct run *run)
{
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++)
        output_drain(run->output, stream, run->fds[stream]);
}

static void stop(struct run *run)
{
    run->stopping = true;
    /* Now, since a short kill-after may end the host before the command. */
    drain_output(run);
    output_log_tail(run->output);
    send_order(run, ORDER_STOP);
}

/* Moves bytes until the reaper has gone. */
static void attend(struct run *run, int cancel_fd)
{
    for (;;) {
        struct pollfd watched[CHANNELS + 1] = {
            [CHANNELS] = {.fd = run->stopping ? -1 : cancel_fd, .events = POLLIN}};
        for (int i = 0; i < CHANNELS; i++)
            watched[i] = (struct pollfd){.fd = run->fds[i], .events = i == STDIN_FILENO ? POLLOUT : POLLIN};
        int timeout_ms = run->deadline_ms && !run->stopping ? (int)MAX(run->deadline_ms - now_ms(), 0) : -1;
        if (poll(watched, CHANNELS + 1, timeout_ms) < 0)
            continue;
        if (watched[REAPER_CONTROL_FD].revents && !read_report(run))
            break;
        if (watched[STDIN_FILENO].revents && write_input(run))
            send_order(run, ORDER_CLOSE_INPUT);
        for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++) {
            if (watched[stream].revents)
                output_read(run->output, stream, run->fds[stream]);
        }
        if (output_overflowed(run->output))
            start_deadline(run);
        run->overdue |= timeout_ms == 0;
        if (watched[CHANNELS].revents || timeout_ms == 0)
            stop(run);
    }
    pthread_join(run->reaper.thread, NULL);
    drain_output(run);
}

/* Runs the command to its end, or sets reaper.failed_to. */
static void try_to_run(struct run *run)
{
    struct reaper *reaper = &run->reaper;
    int64_t kill_after_ms = taskd_kill_after_ms(run->task);
    *reaper = (struct reaper){.task = run->task,
                              .command = run->command,
                              .grace_ms = MAX(kill_after_ms - KILL_MARGIN_MS, kill_after_ms / 2)};
    for (int i = 0; i < CHANNELS; i++)
        run->fds[i] = reaper->fds[i] = -1;
    run->input_written = 0;

    int cancel_fd = taskd_cancel_fd(run->task);
    if (cancel_fd < 0 || !open_channels(run)) {
        reaper->error = errno;
        reaper->failed_to = "open pipes to the command";
    } else {
        write_input(run);
        reaper->fds[REAPER_INPUT_FD] = run->fds[STDIN_FILENO];
        int error = reaper_start(reaper);
        if (error) {
            reaper->error = error;
            reaper->failed_to = "start a thread for the command";
        } else {
            attend(run, cancel_fd);
        }
    }
    for (int i = 0; i < CHANNELS; i++) {
        close_fd(&run->fds[i]);
        close_fd(&reaper->fds[i]);
    }
}

static const char *launch_hint(int error)
{
    switch (error) {
    case ENOEXEC:
        return "; a script needs a first line such as #!/bin/sh";
    case EACCES:
        return "; the user that taskd runs as needs the right to execute it";
    default:
        return "";
    }
}

static int report_exit(const struct run *run)
{
    int status = run->reaper.status;
    if (WIFSIGNALED(status)) {
        const char *name = sigabbrev_np(WTERMSIG(status));
        return taskd_fail(run->task, "the command was killed by signal %d (SIG%s)", WTERMSIG(status),
                          name ? name : "RT");
    }
    if (WEXITSTATUS(status) == 0)
        return taskd_complete(run->task);
    return (run->command->gives_up_on[WEXITSTATUS(status)] ? taskd_give_up : taskd_fail)(
        run->task, "the command failed with exit status %d; its output is in the task's log",
        WEXITSTATUS(status));
}

static int report(const struct run *run)
{
    taskd_task *task = run->task;
    const struct reaper *reaper = &run->reaper;
    if (reaper->failed_to)
        return taskd_fail(task, "cannot %s: %s%s", reaper->failed_to, strerrordesc_np(reaper->error),
                          launch_hint(reaper->error));
    if (reaper->exited && WIFEXITED(reaper->status))
        taskd_set_exit_code(task, WEXITSTATUS(reaper->status));
    if (output_overflowed(run->output))
        return taskd_give_up(
            task,
            "the command's output is too large for a result: over %zu bytes; set stdout: log, "
            "write it to a file, or raise taskd.limits.result-size",
            taskd_result_limit(task));
    if (!reaper->finished)
        return taskd_fail(task, "the process that watched over the command was killed");
    if (reaper->cut_short && run->overdue)
        return taskd_timed_out(
            task,
            "background processes still ran an hour after the command had exited: %s; give "
            "the type a timeout to wait longer",
            run->background.text);
    /* Even if it exits with 0: a command that tidies up on SIGTERM has not done its work. */
    if (reaper->cut_short)
        return taskd_fail(task, "the command was stopped before it had finished");
    return report_exit(run);
}

/* The kernel starts a command's peak from this host's, which one large payload would raise for good. */
static void reset_host_peak(void)
{
    struct rusage own;
    if (getrusage(RUSAGE_THREAD, &own) != 0 || own.ru_maxrss <= SMALL_HOST_KB)
        return;
    int fd = open("/proc/self/clear_refs", O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    dprintf(fd, RESET_PEAK);
    close(fd);
}

static void report_usage(const struct run *run)
{
    const struct rusage *usage = &run->reaper.usage;
    int64_t cpu_us = (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * INT64_C(1000000) +
                     usage->ru_utime.tv_usec + usage->ru_stime.tv_usec;
    /* A host that is large at the moment hides the peak of a small command. */
    struct rusage own = {0};
    if (usage->ru_maxrss > SMALL_HOST_KB)
        getrusage(RUSAGE_SELF, &own);
    taskd_set_usage(run->task, cpu_us / 1000,
                    usage->ru_maxrss > own.ru_maxrss ? usage->ru_maxrss * INT64_C(1024) : 0);
}

static void log_other_processes(const struct run *run)
{
    const struct reaper *reaper = &run->reaper;
    if (reaper->killed.count)
        output_note(run->output,
                    "the command left processes running, which were stopped: ", reaper->killed.text);
    if (reaper->cut_short && run->background.count)
        output_note(run->output,
                    "background processes were stopped before they had finished: ", run->background.text);
    if (reaper->background_exit_code && reaper->status == 0 && !reaper->cut_short) {
        char code[sizeof "-2147483648"];
        snprintf(code, sizeof code, "%d", reaper->background_exit_code);
        output_note(run->output,
                    "after the command had exited, a background process failed with exit status ", code);
    }
}

static bool lacks_resources(const struct reaper *reaper)
{
    int error = reaper->error;
    return reaper->failed_to && (error == EAGAIN || error == ENOMEM || error == EMFILE || error == ENFILE);
}

/* A lack of processes, memory or descriptors is not the command's failure, so it waits within its attempt. */
static int run_command(struct run *run)
{
    taskd_task *task = run->task;
    for (int64_t pause_ms = 10, waited_ms = 0;; pause_ms = MIN(2 * pause_ms, START_PAUSE_MAX_MS)) {
        if (taskd_cancelled(task))
            return taskd_fail(task, "the command was stopped before it had started");
        reset_host_peak();
        try_to_run(run);
        if (!lacks_resources(&run->reaper) || (waited_ms >= WAIT_MAX_MS && taskd_timeout_ms(task) <= 0))
            break;
        const char *cause = strerrordesc_np(run->reaper.error);
        set_reason(task, "waiting to start the command: cannot %s: %s", run->reaper.failed_to, cause);
        if (waited_ms == 0)
            output_note(run->output, "waiting to start the command: ", cause);
        taskd_sleep(task, pause_ms);
        waited_ms += pause_ms;
        taskd_set_reason(task, NULL);
    }
    int status = report(run);
    if (run->reaper.finished)
        report_usage(run);
    if (status != TASKD_OK || taskd_cancelled(task))
        output_log_tail(run->output);
    log_other_processes(run);
    return status;
}

static int handle_exec(taskd_task *task)
{
    struct command command = {0};
    struct run run = {.task = task, .command = &command, .output = output_new(task)};
    int status = command_read(&command, task);
    if (status == TASKD_OK)
        status = run.output ? run_command(&run) : taskd_fail(task, "out of memory");
    free(run.output);
    command_clear(&command);
    return status;
}

TASKD_PLUGIN(plugin)
{
    taskd_set_isolation(plugin, TASKD_ISOLATION_PLUGIN);
    return taskd_register(plugin, "exec", handle_exec);
}
