/* taskd.limits.memory, and the retention of finished memory-only tasks. */
#pragma once

#include "task/core/task.h"

/* Counts a request body against the limit. Finished records give way first. */
bool memory_reserve(size_t bytes, GError **error);
void memory_release(size_t bytes);
/* Counts bytes that cannot be refused, such as a result. */
void memory_charge(size_t bytes);
/* Whether new work of that size fits, once finished records have given way. */
bool memory_make_room(size_t bytes, GError **error);
size_t memory_in_use(void);

/* Keeps a final task until retention frees it. */
void memory_retain(struct task *task);
/* Takes it back, to be retried or erased. */
void memory_unretain(struct task *task);
/* While its id is pinned, retention spares a task. Each pin is undone by one unpin. */
void memory_pin(uint64_t id);
void memory_unpin(uint64_t id);
/* The same for all the tasks of a batch. */
void memory_pin_members(uint64_t batch, uint32_t total);
void memory_unpin_members(uint64_t batch);
bool memory_is_pinned(uint64_t id);
/* Retention also spares a task while it holds its key. */
void memory_release_key(struct task *task);
/* Applies the retention settings now. */
void memory_prune(void);
void memory_close(void);
