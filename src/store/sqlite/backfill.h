#pragma once

#include "store/sqlite/task_index.h"

/* Adds the tasks of format 1 to the terms and the failures. It goes on where an earlier start left off. */
void backfill_indexes(struct task_index *index);
