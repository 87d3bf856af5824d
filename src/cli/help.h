/* --help, made from what the commands declare. */
#pragma once

#include <stdio.h>

#include "cli/command.h"

#define HELP_PURPOSE "taskd runs tasks on named thread pools that are configured as in Spring."
#define HELP_EXIT_STATUSES "0 success, 1 the task or request failed, 2 bad usage or configuration."

void help_print_overview(FILE *out);
void help_print_command(const struct command *command);
/* Such as "taskd submit TYPE [PAYLOAD] [OPTION...]". */
char *help_synopsis(const struct command *command);
