/* The tasks of one type and `group`, while any is unfinished in the local queue or its rate is remembered. */
#pragma once

#include "executor/fair_queue.h"
#include "task/core/task.h"

struct group {
    struct label label;
    struct task_type *type;
    struct limits *limits; /* the local queue's; it keeps the group */
    uint32_t tasks;
    uint32_t index; /* in `groups_all` */
    struct lane lane;
    char name[]; /* empty for the tasks that have no group, when limits count them as one */
};

/* NULL if there is none. */
struct group *group_find(const struct task_type *type, const char *name);
/* Makes it if it is new; the caller gives it a task or limits. */
struct group *group_get(struct task_type *type, const char *name);
/* Frees it, unless it has tasks or limits. */
void group_release(struct group *group);
/* struct group */
const GPtrArray *groups_all(void);

void group_join(struct task *task, const char *name);
/* Harmless for a task that is in none. */
void group_leave(struct task *task);

/* NULL if it is in none. Any thread, while the task is in STAGE_POOL. */
static inline struct group *task_group(const struct task *task)
{
    struct group **group = task_part(task, TASK_GROUP);
    return group ? *group : NULL;
}

extern const struct job_grouping task_grouping;
