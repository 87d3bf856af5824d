/* The graceful stop. */
#pragma once

#include "task/core/task.h"

/* See engine_stop. */
void stopping_begin(void (*stopped)(void));
task_observer stopping_observe;
