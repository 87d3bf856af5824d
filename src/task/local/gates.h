/* A task that is not ready waits at the first closed gate: parents, time, key, handler, limits. */
#pragma once

#include "task/core/admission.h"
#include "task/core/dispatch.h"

/* In STAGE_ADMITTING, and in its key's line and its batch. */
struct task *local_task_new(const struct record *record, bool durable);
/* The first gate that is closed to it, or STAGE_POOL. It moves the task if its executor has gone. */
enum stage gates_next_stage(struct task *task);
/* Takes a task in STAGE_MOVING to the next closed gate, or into its pool. */
void gates_advance(struct task *task);
/* The same for one that a gate or a write has just let go. */
void gates_resume(struct task *task);
/* The queue's `leave_gate` and `explain_gate`. */
void gates_leave(struct task *task);
void gates_explain(struct task *task, struct wait_reason *reason);
/* Makes a task of a stored or memory-only record. */
void gates_adopt(const struct record *record, bool durable);

/* Adds the end of a task that does not run to a write. `error` must outlive the write. */
struct change *local_add_end(struct task *task, enum task_state state, const char *error,
                             struct store_write *write);
/* Once that write is done. */
void local_ended(struct task *task, const struct change *end);
/* Both, in a write of its own with `follow_up`, which it takes over and which may be NULL. */
void local_end(struct task *task, enum task_state state, const char *error, struct record *follow_up);

/* The queue's operations that reservation.c has. */
bool reservation_make(struct admission *admission, GError **error);
void reservation_commit(struct admission *admission);
void reservation_release(struct admission *admission);
