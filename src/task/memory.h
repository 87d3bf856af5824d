/* taskd.limits.memory, and the retention of finished memory-only tasks. */
#pragma once

#include "task/task.h"

/* Counts bytes that cannot be refused, such as a result. */
void memory_charge(size_t bytes);
/* Whether new work of that size fits, once finished records have given way. */
bool memory_make_room(size_t bytes, GError **error);
size_t memory_in_use(void);

/* Keeps a final task until retention frees it. */
void memory_retain(struct task *task);
/* Takes it back, to be retried or erased. */
void memory_unretain(struct task *task);
/* Applies the retention settings now. */
void memory_prune(void);
void memory_close(void);
