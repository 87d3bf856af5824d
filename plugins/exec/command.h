/* What to run, from the type's settings and the task. */
#pragma once

#include <taskd/plugin.h>

#include <limits.h>
#include <stdbool.h>

struct command {
    const char *program; /* a relative path starts in `directory` */
    char **arguments;
    char **environment;
    const char *directory; /* or NULL */
    const char *input;
    size_t input_size;
    bool logs_stdout;
    bool gives_up_on[256]; /* by exit status */

    char *variables; /* the envz vector behind `environment` */
    size_t variables_size;
    char found_program[PATH_MAX];
};

/* Fills a zeroed command. Returns TASKD_OK, or the status of the error that it has set. */
int command_read(struct command *command, taskd_task *task);
void command_clear(struct command *command);
