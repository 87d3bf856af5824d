/* The queue in this daemon's memory: for memory-only tasks, and for durable ones on a store of its own. */
#pragma once

#include "task/core/queue.h"

extern const struct queue_operations local_queue;

task_observer local_observe;
/* Applies the types' limits and the handlers on offer, and moves on the tasks that this frees. */
void local_follow_types(void);
/* Resumes the store's unfinished tasks in their order. It takes from `slots` those that it will release. */
bool local_recover(GHashTable *slots, GHashTable *metadata, GError **error);
/* For a final memory-only task. Takes over its record, made ready to run again. */
void local_reopen(struct task *task, struct record *record);
void local_close(void);

/* Ends the hold that this failed task has on its key, if this daemon keeps it. */
void keys_release(const struct record *record);

/* A cluster's claimed tasks use the rest too, since they may share a key with memory-only ones. */

/* Tasks of one type and key stand in a line from their admission to their end, and only the first may run. */
void keys_join(struct task *task, const char *key);
/* The id of the task that holds its key or is at the head of its line, or 0 if nothing is ahead of it. */
uint64_t keys_ahead_of(const struct task *task);
/* The queue's `leave_gate` and `explain_gate`. */
void gates_leave(struct task *task);
void gates_explain(struct task *task, struct wait_reason *reason);
/* Delivers `done` once the tasks that a parent's end has doomed so far are cancelled. */
void local_await_cancellations(struct message *done);
