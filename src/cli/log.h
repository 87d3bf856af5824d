#pragma once

#include "cli/client.h"

/* The logs of all of a task's attempts, with control characters escaped. */
void print_log_to_stderr(client *daemon, const cJSON *task);
