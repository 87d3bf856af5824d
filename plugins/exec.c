/* The `exec` handler: runs settings.command. No message quotes a setting, since any of them may be a secret.
 */
#include <taskd/plugin.h>

#include "exec_keeper.h"

#include <argz.h>
#include <envz.h>
#include <limits.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define ARGUMENT_LIMIT ((size_t)128 * 1024) /* the kernel's, with the NUL */
#define KILL_MARGIN_MS 1000
#define CHUNK_BYTES ((size_t)64 * 1024)

static const char *const inherited_variables[] = {"PATH", "HOME",   "USER", "LOGNAME",
                                                  "LANG", "LC_ALL", "TZ",   "TMPDIR"};

struct run {
    taskd_task *task;
    struct keeper keeper;
    char program[PATH_MAX];
    char *variables; /* an envz vector */
    size_t variables_size;
    int fds[KEEPER_FDS]; /* our ends of the keeper's */
    const char *input;
    size_t input_left;
    char *chunk;
    bool overflowed;
};

static int out_of_memory(taskd_task *task)
{
    taskd_fail(task, "out of memory");
    return TASKD_FAILED;
}

static int pass_payload_as_argument(struct run *run, size_t count)
{
    char **arguments = run->keeper.arguments;
    if (run->input_left >= ARGUMENT_LIMIT || memchr(run->input, '\0', run->input_left))
        return taskd_give_up(run->task,
                             "an argument must be under 128KB and hold no NUL byte; pass such a payload "
                             "with payload-as: stdin");
    if (run->input[0] == '-' && strcmp(arguments[count - 1], "--") != 0)
        return taskd_give_up(run->task,
                             "the payload begins with '-' and could pass for an option; to allow that, "
                             "end settings.command with \"--\"");
    arguments[count] = (char *)run->input;
    run->input_left = 0;
    return TASKD_OK;
}

static int read_arguments(struct run *run)
{
    taskd_task *task = run->task;
    const char *program = taskd_setting_item(task, "command", 0);
    if (!program || !*program)
        return taskd_give_up(
            task, "exec needs settings.command: define a type under taskd.tasks with handler: exec "
                  "and settings: {command: [program, argument]}");
    size_t count = 1;
    while (taskd_setting_item(task, "command", count))
        count++;
    char **arguments = run->keeper.arguments = calloc(count + 2, sizeof *arguments);
    if (!arguments)
        return out_of_memory(task);
    for (size_t i = 0; i < count; i++)
        arguments[i] = (char *)taskd_setting_item(task, "command", i);

    run->input = taskd_payload(task, &run->input_left);
    const char *payload_as = taskd_setting(task, "payload-as");
    if (!payload_as || strcasecmp(payload_as, "stdin") == 0)
        return TASKD_OK;
    if (strcasecmp(payload_as, "argument") != 0)
        return taskd_give_up(task, "settings.payload-as must be stdin or argument");
    return pass_payload_as_argument(run, count);
}

/* Replaces an earlier value. Without a value it does nothing. */
static bool set_variable(struct run *run, const char *name, const char *value)
{
    return !value || envz_add(&run->variables, &run->variables_size, name, value) == 0;
}

static int build_environment(struct run *run)
{
    taskd_task *task = run->task;
    char attempt[sizeof "4294967295"];
    snprintf(attempt, sizeof attempt, "%u", taskd_attempt(task));
    bool stored = set_variable(run, "PATH", DEFAULT_PATH) &&
                  set_variable(run, "TASKD_TASK_ID", taskd_id(task)) &&
                  set_variable(run, "TASKD_TASK_TYPE", taskd_type(task)) &&
                  set_variable(run, "TASKD_TASK_ATTEMPT", attempt) &&
                  set_variable(run, "TRACEPARENT", taskd_context(task, "traceparent"));
    for (size_t i = 0; i < sizeof inherited_variables / sizeof *inherited_variables; i++)
        stored = stored && set_variable(run, inherited_variables[i], getenv(inherited_variables[i]));

    const char *name;
    const char *value;
    for (size_t i = 0; (value = taskd_setting_at(task, "env.", i, &name)); i++) {
        if (!*name || strchr(name, '='))
            return taskd_give_up(task, "a name under settings.env is empty or has '='; write NAME: value");
        stored = stored && set_variable(run, name, value);
    }

    run->keeper.environment = calloc(argz_count(run->variables, run->variables_size) + 1, sizeof(char *));
    if (!stored || !run->keeper.environment)
        return out_of_memory(task);
    argz_extract(run->variables, run->variables_size, run->keeper.environment);
    return TASKD_OK;
}

/* Not execvp's job, since the PATH that counts is the command's and not ours. */
static int find_program(struct run *run)
{
    const char *name = run->keeper.program = run->keeper.arguments[0];
    if (strchr(name, '/'))
        return TASKD_OK;
    run->keeper.program = run->program;
    for (const char *folder = envz_get(run->variables, run->variables_size, "PATH"); *folder;) {
        int length = (int)strcspn(folder, ":");
        struct stat file;
        if (length > 0 && snprintf(run->program, PATH_MAX, "%.*s/%s", length, folder, name) < PATH_MAX &&
            stat(run->program, &file) == 0 && S_ISREG(file.st_mode) && access(run->program, X_OK) == 0)
            return TASKD_OK;
        folder += length + (folder[length] == ':');
    }
    return taskd_fail(run->task, "the program that settings.command names was not found on the PATH; %s",
                      strchr(name, ' ') ? "write a list such as [ls, -l], or [sh, -c, \"...\"] to use a shell"
                                        : "install it, give its full path or set settings.env.PATH");
}

/* Both ends of each stay open here until the command has ended, so that no write can raise SIGPIPE. */
static bool open_channels(struct run *run)
{
    for (int i = 0; i < KEEPER_FDS; i++) {
        int ends[2];
        if (i == CONTROL_FD ? socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)
                            : pipe2(ends, O_CLOEXEC))
            return false;
        run->fds[i] = ends[i == STDIN_FILENO];
        run->keeper.fds[i] = ends[i != STDIN_FILENO];
    }
    return fcntl(run->fds[STDIN_FILENO], F_SETFL, O_NONBLOCK) == 0;
}

static void close_fd(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static void feed_input(struct run *run)
{
    ssize_t written = run->input_left ? write(run->fds[STDIN_FILENO], run->input, run->input_left) : 0;
    if (written > 0) {
        run->input += written;
        run->input_left -= (size_t)written;
    }
    if (run->input_left == 0)
        close_fd(&run->fds[STDIN_FILENO]);
}

/* Returns how many bytes it took. */
static int collect(struct run *run, int stream)
{
    ssize_t size = read(run->fds[stream], run->chunk, CHUNK_BYTES);
    if (size <= 0)
        return 0;
    if (stream == STDERR_FILENO)
        taskd_log_bytes(run->task, run->chunk, (size_t)size);
    else if (!run->overflowed)
        run->overflowed = taskd_write(run->task, run->chunk, (size_t)size) != TASKD_OK;
    return (int)size;
}

static void collect_rest(struct run *run, int stream)
{
    int left = 0;
    ioctl(run->fds[stream], FIONREAD, &left);
    while (left > 0)
        left -= collect(run, stream);
}

/* Moves bytes until the keeper has gone. */
static void attend(struct run *run, int cancel_fd)
{
    bool stopping = false;
    for (;;) {
        struct pollfd watched[KEEPER_FDS + 1] = {
            [KEEPER_FDS] = {.fd = stopping ? -1 : cancel_fd, .events = POLLIN}};
        for (int i = 0; i < KEEPER_FDS; i++)
            watched[i] = (struct pollfd){.fd = run->fds[i], .events = i == STDIN_FILENO ? POLLOUT : POLLIN};
        if (poll(watched, KEEPER_FDS + 1, -1) < 0)
            continue;
        if (watched[CONTROL_FD].revents)
            break;
        if (watched[STDIN_FILENO].revents)
            feed_input(run);
        for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++) {
            if (watched[stream].revents)
                collect(run, stream);
        }
        if (!stopping && (watched[KEEPER_FDS].revents || run->overflowed))
            stopping = send(run->fds[CONTROL_FD], "", 1, MSG_NOSIGNAL) == 1;
    }
    pthread_join(run->keeper.thread, NULL);
    collect_rest(run, STDOUT_FILENO);
    collect_rest(run, STDERR_FILENO);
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

static int report(const struct run *run)
{
    taskd_task *task = run->task;
    const struct keeper *keeper = &run->keeper;
    if (keeper->left_processes)
        taskd_log(task, "exec: the command left processes running, which were stopped");
    if (keeper->failed_to)
        return taskd_fail(task, "cannot %s: %s%s", keeper->failed_to, strerrordesc_np(keeper->error),
                          launch_hint(keeper->error));
    if (run->overflowed)
        return taskd_give_up(
            task,
            "the command's output is too large: over %zu bytes; write it to a file, or raise "
            "taskd.limits.result-size",
            taskd_result_limit(task));
    if (!keeper->ended)
        return taskd_fail(task, "the process that watched over the command was killed");
    /* Even if it exits with 0: a command that tidies up on SIGTERM has not done its work. */
    if (keeper->cut_short)
        return taskd_fail(task, "the command was stopped before it had finished");
    if (WIFSIGNALED(keeper->status)) {
        const char *name = sigabbrev_np(WTERMSIG(keeper->status));
        return taskd_fail(task, "the command was killed by signal %d (SIG%s)", WTERMSIG(keeper->status),
                          name ? name : "RT");
    }
    if (WEXITSTATUS(keeper->status) != 0)
        return taskd_fail(task,
                          "the command failed with exit status %d; its standard error is in the task's log",
                          WEXITSTATUS(keeper->status));
    return TASKD_OK;
}

static int run_command(struct run *run)
{
    taskd_task *task = run->task;
    int64_t kill_after_ms = taskd_kill_after_ms(task);
    run->keeper.grace_ms =
        kill_after_ms / 2 > KILL_MARGIN_MS ? kill_after_ms - KILL_MARGIN_MS : kill_after_ms / 2;
    run->keeper.directory = taskd_setting(task, "directory");
    run->chunk = malloc(CHUNK_BYTES);
    if (!run->chunk)
        return out_of_memory(task);

    int cancel_fd = taskd_cancel_fd(task);
    if (cancel_fd < 0 || !open_channels(run))
        return taskd_fail(task, "cannot open pipes to the command: %s", strerrordesc_np(errno));
    if (taskd_cancelled(task))
        return taskd_fail(task, "the command was stopped before it had started");
    feed_input(run);
    int error = keeper_start(&run->keeper);
    if (error)
        return taskd_fail(task, "cannot start a thread for the command: %s", strerrordesc_np(error));
    attend(run, cancel_fd);
    return report(run);
}

static int handle_exec(taskd_task *task)
{
    static int (*const steps[])(struct run *) = {read_arguments, build_environment, find_program,
                                                 run_command};
    struct run run = {.task = task, .fds = {-1, -1, -1, -1}, .keeper.fds = {-1, -1, -1, -1}};
    int status = TASKD_OK;
    for (size_t i = 0; status == TASKD_OK && i < sizeof steps / sizeof *steps; i++)
        status = steps[i](&run);

    for (int i = 0; i < KEEPER_FDS; i++) {
        close_fd(&run.fds[i]);
        close_fd(&run.keeper.fds[i]);
    }
    free(run.chunk);
    free(run.variables);
    free(run.keeper.environment);
    free(run.keeper.arguments);
    return status;
}

TASKD_PLUGIN(plugin)
{
    return taskd_register(plugin, "exec", handle_exec);
}
