/* --help, made from what the commands declare. */
#pragma once

#include <stdio.h>

#include "cli/command.h"

void help_print_overview(FILE *out);
void help_print_command(const struct command *command);
/* Such as "taskd submit TYPE [PAYLOAD] [OPTION...]". */
char *help_synopsis(const struct command *command);
