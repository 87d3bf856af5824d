/* `after`: a blocked task waits for each of its parents as a client would. */
#pragma once

#include "task/core/task.h"

/* Remembers what a blocked task runs after. Call it before the task first advances. */
void parents_note(struct task *task, const struct record *record);
void parents_await(struct task *task);
/* Ends the waits, for good. */
void parents_forget(struct task *task);
uint64_t parents_first_open(const struct task *task);
