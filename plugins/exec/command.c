#include "command.h"

#include "../setting_shapes.h"

#include <argz.h>
#include <envz.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define ARGUMENT_MAX_BYTES ((size_t)128 * 1024) /* the kernel's, with the NUL */
#define CONTEXT_HEADER "x-context-"

static const char *const inherited_variables[] = {"PATH", "HOME",   "USER", "LOGNAME",
                                                  "LANG", "LC_ALL", "TZ",   "TMPDIR"};

static int out_of_memory(taskd_task *task)
{
    taskd_fail(task, "out of memory");
    return TASKD_FAILED;
}

static int check_shapes(struct command *command, taskd_task *task)
{
    (void)command;
    static const char *const single_values[] = {"payload-as", "directory", "stdout", NULL};
    return require_plain_list(task, "command") ?: require_plain_list(task, "give-up-on") ?: require_map(task, "env") ?: require_single_values(task, single_values);
}

static int pass_payload_as_argument(struct command *command, taskd_task *task, size_t count)
{
    if (command->input_size >= ARGUMENT_MAX_BYTES || memchr(command->input, '\0', command->input_size))
        return taskd_give_up(task,
                             "an argument must be under 128KB and hold no NUL byte; pass such a payload "
                             "with payload-as: stdin");
    if (command->input[0] == '-' && strcmp(command->arguments[count - 1], "--") != 0)
        return taskd_give_up(task, "the payload begins with '-' and could pass for an option; to allow that, "
                                   "end settings.command with \"--\"");
    command->arguments[count] = (char *)command->input;
    command->input_size = 0;
    return TASKD_OK;
}

static int read_arguments(struct command *command, taskd_task *task)
{
    command->program = taskd_setting_item(task, "command", 0);
    if (!command->program || !*command->program)
        return taskd_give_up(
            task, "exec needs settings.command: define a type under taskd.tasks with handler: exec "
                  "and settings: {command: [program, argument]}");
    size_t count = 1;
    while (taskd_setting_item(task, "command", count))
        count++;
    command->arguments = calloc(count + 2, sizeof *command->arguments);
    if (!command->arguments)
        return out_of_memory(task);
    for (size_t i = 0; i < count; i++)
        command->arguments[i] = (char *)taskd_setting_item(task, "command", i);

    command->input = taskd_payload(task, &command->input_size);
    const char *payload_as = taskd_setting(task, "payload-as");
    if (!payload_as || strcasecmp(payload_as, "stdin") == 0)
        return TASKD_OK;
    if (strcasecmp(payload_as, "argument") != 0)
        return taskd_give_up(task, "settings.payload-as must be stdin or argument");
    return pass_payload_as_argument(command, task, count);
}

static int read_stdout(struct command *command, taskd_task *task)
{
    const char *target = taskd_setting(task, "stdout");
    command->logs_stdout = target && strcasecmp(target, "log") == 0;
    if (target && !command->logs_stdout && strcasecmp(target, "result") != 0)
        return taskd_give_up(task, "settings.stdout must be result or log");
    return TASKD_OK;
}

static int read_give_up_on(struct command *command, taskd_task *task)
{
    const char *item;
    for (size_t i = 0; (item = taskd_setting_item(task, "give-up-on", i)) && *item; i++) {
        char *end;
        long status = strtol(item, &end, 10);
        if (*end || status < 1 || status > 255)
            return taskd_give_up(task, "settings.give-up-on must list exit statuses from 1 to 255");
        command->gives_up_on[status] = true;
    }
    return TASKD_OK;
}

/* Replaces an earlier value. Without a value it does nothing. */
static bool set_variable(struct command *command, const char *name, const char *value)
{
    return !value || envz_add(&command->variables, &command->variables_size, name, value) == 0;
}

static bool set_context_variable(struct command *command, const char *field, const char *value)
{
    bool prefixed = strncasecmp(field, CONTEXT_HEADER, strlen(CONTEXT_HEADER)) == 0;
    char *name;
    if (asprintf(&name, "TASKD_CONTEXT_%s", field + (prefixed ? strlen(CONTEXT_HEADER) : 0)) < 0)
        return false;
    for (char *letter = name; *letter; letter++) {
        if (*letter >= 'a' && *letter <= 'z')
            *letter += 'A' - 'a';
        else if ((*letter < 'A' || *letter > 'Z') && (*letter < '0' || *letter > '9'))
            *letter = '_';
    }
    /* As in taskd_context, a field of that very name comes before an X-Context- header. */
    bool shadowed = prefixed && envz_get(command->variables, command->variables_size, name);
    bool stored = shadowed || set_variable(command, name, value);
    free(name);
    return stored;
}

static int build_environment(struct command *command, taskd_task *task)
{
    char attempt[sizeof "4294967295"];
    snprintf(attempt, sizeof attempt, "%u", taskd_attempt(task));
    const char *const own[][2] = {
        {"PATH", DEFAULT_PATH},
        {"TASKD_TASK_ID", taskd_id(task)},
        {"TASKD_TASK_TYPE", taskd_type(task)},
        {"TASKD_TASK_ATTEMPT", attempt},
        {"TASKD_TASK_KEY", taskd_key(task)},
        {"TRACEPARENT", taskd_context(task, "traceparent")},
        {"TRACESTATE", taskd_context(task, "tracestate")},
        {"BAGGAGE", taskd_context(task, "baggage")},
    };
    bool stored = true;
    for (size_t i = 0; i < sizeof own / sizeof *own; i++)
        stored = stored && set_variable(command, own[i][0], own[i][1]);
    for (size_t i = 0; i < sizeof inherited_variables / sizeof *inherited_variables; i++)
        stored = stored && set_variable(command, inherited_variables[i], getenv(inherited_variables[i]));

    const char *name;
    const char *value;
    for (size_t i = 0; (value = taskd_context_at(task, i, &name)); i++)
        stored = stored &&
                 (strcmp(name, "scheduled-for") == 0 ? set_variable(command, "TASKD_SCHEDULED_FOR", value)
                                                     : set_context_variable(command, name, value));
    for (size_t i = 0; (value = taskd_setting_at(task, "env.", i, &name)); i++) {
        if (!*name || strchr(name, '='))
            return taskd_give_up(task, "a name under settings.env is empty or has '='; write NAME: value");
        stored = stored && set_variable(command, name, value);
    }

    command->environment =
        calloc(argz_count(command->variables, command->variables_size) + 1, sizeof(char *));
    if (!stored || !command->environment)
        return out_of_memory(task);
    argz_extract(command->variables, command->variables_size, command->environment);
    return TASKD_OK;
}

static bool is_program(const char *path, const char *directory)
{
    char from_here[PATH_MAX];
    if (directory && *path != '/') {
        if (snprintf(from_here, PATH_MAX, "%s/%s", directory, path) >= PATH_MAX)
            return false;
        path = from_here;
    }
    struct stat file;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode) && access(path, X_OK) == 0;
}

/* Not execvp's job, since the PATH and the directory that count are the command's and not ours. */
static int find_program(struct command *command, taskd_task *task)
{
    const char *name = command->program;
    command->directory = taskd_setting(task, "directory");
    if (strchr(name, '/'))
        return TASKD_OK;
    command->program = command->found_program;
    for (const char *folder = envz_get(command->variables, command->variables_size, "PATH"); *folder;) {
        int length = (int)strcspn(folder, ":");
        if (length > 0 &&
            snprintf(command->found_program, PATH_MAX, "%.*s/%s", length, folder, name) < PATH_MAX &&
            is_program(command->found_program, command->directory))
            return TASKD_OK;
        folder += length + (folder[length] == ':');
    }
    return taskd_fail(task, "the program that settings.command names was not found on the PATH; %s",
                      strchr(name, ' ') ? "write a list such as [ls, -l], or [sh, -c, \"...\"] to use a shell"
                                        : "install it, give its full path or set settings.env.PATH");
}

int command_read(struct command *command, taskd_task *task)
{
    static int (*const steps[])(struct command *, taskd_task *) = {
        check_shapes, read_arguments, read_stdout, read_give_up_on, build_environment, find_program};
    int status = TASKD_OK;
    for (size_t i = 0; status == TASKD_OK && i < sizeof steps / sizeof *steps; i++)
        status = steps[i](command, task);
    return status;
}

void command_clear(struct command *command)
{
    free(command->variables);
    free(command->environment);
    free(command->arguments);
}
