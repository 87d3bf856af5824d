/* What the local queue's files share. */
#pragma once

#include "task/core/admission.h"
#include "task/core/dispatch.h"
#include "task/local/local.h"

/* A task that is not ready waits at the first closed gate: parents, time, key and twin, handler, limits. */

/* task_new, followed by local_task_join and batch_join. */
struct task *local_task_new(const struct record *record, bool durable);
/* Puts it under its key, unique value, group and expiry. */
void local_task_join(struct task *task, const struct record *record);
/* The first gate that is closed to it, or STAGE_POOL. It moves the task if its executor has gone. */
enum stage gates_next_stage(struct task *task);
/* Takes a task in STAGE_MOVING to the next closed gate, or into its pool. */
void gates_advance(struct task *task);
/* The same for one that a gate or a write has just let go. */
void gates_resume(struct task *task);
/* Makes a task of a stored or memory-only record. */
void gates_adopt(const struct record *record, bool durable);

/* Finishes a task that does not run, once its CHANGE_END is stored. */
void local_ended(struct task *task, const struct change *end);
/* Stores such an end first, in a write of its own with `follow_up`, which it takes over and which may be
 * NULL. */
void local_end(struct task *task, enum task_state state, const char *error, struct record *follow_up);

/* The queue's operations that reservation.c has. */
bool reservation_make(struct admission *admission, GError **error);
void reservation_show(struct admission *admission);
void reservation_commit(struct admission *admission);
void reservation_release(struct admission *admission);

/* Lets the next task of its key go on. Harmless for a task that is in no line. */
void keys_leave(struct task *task);
/* The task just ahead of it in its line, or NULL. */
struct task *keys_previous(const struct task *task);
bool keys_admit(const struct task *task);
/* For a task that they do not admit. */
struct wait_reason keys_explain(const struct task *task);
/* For a final record with `holds_key`, before its task leaves its line. */
void keys_hold(const struct record *record);

void unique_join(struct task *task, const struct record *record);
/* Harmless for a task that is in no line. */
void unique_leave(struct task *task);
/* The twin that it must wait for, or 0. */
uint64_t unique_ahead_of(const struct task *task);
/* Once it is stored: marks it or its twins as `superseded`. Returns whether ending them takes a write. */
bool unique_settle(struct task *task, const struct record *record);
/* local_end for a task that is superseded. */
void unique_end(struct task *task);
/* A task with a unique value has left STAGE_ADMITTING. */
void unique_admission_ended(void);
/* The queue's operations. */
uint64_t unique_find_twin(const struct record *record, struct message *again);
struct task *unique_reserve(const struct record *record);

void expiry_watch(struct task *task, int64_t wall_ms);
/* Harmless for a task that is not watched. */
void expiry_forget(struct task *task);
bool expiry_has_passed(const struct task *task);
void expiry_close(void);

/*
 * A type's and a group's `concurrency` and `rate-limit`. A task takes its permit when it enters a pool, not
 * when it starts, and counts against the rate from then on: a queue that drains at once could otherwise break
 * either limit.
 */
void limits_configure(struct task_type *type);
/* Recalls the starts that the last daemon stored. */
void limits_restore(GHashTable *metadata);
void limits_close(struct task_type *type);

bool limits_admit(const struct task *task);
void limits_hold(struct task *task);
void limits_unhold(struct task *task);
struct wait_reason limits_explain(const struct task *task);
void limits_take(struct task *task);

/* The queue's operations on permits. Parents that regain one go ahead of held tasks. */
void limits_started(struct run *run);
void limits_release(struct task *task);
void limits_regain(struct task *task, struct message *granted);
void limits_cancel_regain(struct task *task, struct message *granted);

/* Adds a marker of the start to `write`, so that a restart keeps to the rate. Returns what to free after. */
char *limits_store_start(const struct task *task, int64_t wall_ms, struct store_write *write);
/* Counts and stores the start of an attempt that the last daemon did not see to its end. */
void limits_recover_start(struct task_type *type, const char *group, int64_t wall_ms);

/* `after`: a blocked task waits for each of its parents as a client would. */

/* Remembers what a blocked task runs after. Call it before the task first advances. */
void parents_register(struct task *task, const struct record *record);
void parents_await(struct task *task);
/* Ends the waits, for good. */
void parents_forget(struct task *task);
uint64_t parents_first_open(const struct task *task);

/* For a record whose outcome has just been stored: if it is suspended, makes the task wait. */
void suspension_begin(struct task *task, const struct record *record);
/* The same at the start, when a task's children are known only once all tasks have been recovered. */
void suspension_recover(struct task *task, const struct record *record);
void suspension_end_recovery(void);

/*
 * Under `on-interrupt: fail` an attempt must be known after a power cut, which its slot (slots.h) does not
 * promise. So a marker of its start is flushed first, and removed with its outcome.
 */

/* A pool thread. Blocks until the marker is stored. */
void start_marker_store(uint64_t task, uint32_t attempt);
char *start_marker_name(uint64_t task);
void start_marker_remove(uint64_t task);
