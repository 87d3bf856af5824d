/* Tasks of one type and key stand in a line from their admission to their end, and only the first may run. */
#pragma once

#include "task/core/task.h"

void keys_join(struct task *task, const char *key);
/* Lets the next one go on. Harmless for a task that is in no line. */
void keys_leave(struct task *task);
/* The id of the task at the head of its line, or 0 if nothing is ahead of it. */
uint64_t keys_ahead_of(const struct task *task);
/* The task just ahead of it in its line, or NULL. */
struct task *keys_previous(const struct task *task);
