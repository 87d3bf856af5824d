/* A warning for each task that fails for good. Of a flood, each type's first few are named and the rest
 * counted. */
#pragma once

#include "task/core/task.h"

task_observer failure_log_observe;
/* Logs the counts now. */
void failure_log_flush(void);
