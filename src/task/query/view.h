/* A task's record with what is true of it right now laid over it. */
#pragma once

#include "task/core/task.h"

/* Borrows from the task and the record, so it lasts only until the loop changes either. */
struct task_view {
    struct record record;
    struct attempt attempts[ATTEMPTS_KEPT + 1];
    GBytes *live_log;
};

/* What users see. */
enum task_state task_state(struct task *task);
/* NULL if only the store has it. */
const struct record *task_view_record_of(struct task *task);
void task_view_open(struct task_view *view, struct task *task, const struct record *record,
                    enum record_parts parts);
void task_view_close(struct task_view *view);
