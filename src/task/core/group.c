#include "task/core/group.h"

#include <string.h>

#include "task/core/task_type.h"

static GPtrArray *groups;

static struct group *find(struct label *label, const struct task_type *type, const char *name)
{
    label_set(label, LABEL_GROUP, type, NULL, name);
    struct label *found = label_find(label);
    return found ? CONTAINER_OF(found, struct group, label) : NULL;
}

struct group *group_find(const struct task_type *type, const char *name)
{
    return find(&(struct label){0}, type, name);
}

struct group *group_get(struct task_type *type, const char *name)
{
    struct label label = {0};
    struct group *found = find(&label, type, name);
    if (found)
        return found;
    size_t size = strlen(name) + 1;
    struct group *group = g_malloc(sizeof *group + size);
    *group = (struct group){label, type, .index = groups_all()->len};
    memcpy(group->name, name, size);
    label_join(&group->label);
    g_ptr_array_add(groups, group);
    return group;
}

void group_release(struct group *group)
{
    if (group->tasks || group->limits)
        return;
    label_leave(&group->label);
    ((struct group *)groups->pdata[groups->len - 1])->index = group->index;
    g_ptr_array_remove_index_fast(groups, group->index);
    g_free(group);
}

const GPtrArray *groups_all(void)
{
    return groups = groups ?: g_ptr_array_new();
}

void group_join(struct task *task, const char *name)
{
    struct group *group = group_get(task->class->type, name);
    group->tasks++;
    *(struct group **)task_part(task, TASK_GROUP) = group;
}

void group_leave(struct task *task)
{
    struct group *group = task_group(task);
    if (!group)
        return;
    *(struct group **)task_part(task, TASK_GROUP) = NULL;
    group->tasks--;
    group_release(group);
}

static const void *type_of(const struct job *job)
{
    return job_task(job)->class->type;
}

static const void *group_of(const struct job *job)
{
    return task_group(job_task(job));
}

static bool is_older(const struct job *job, const struct job *than)
{
    const struct task *first = job_task(job), *second = job_task(than);
    return first->time != second->time ? first->time < second->time : first->id < second->id;
}

static struct lane *lane_of(const void *group)
{
    return &((struct group *)group)->lane;
}

const struct job_grouping task_grouping = {type_of, group_of, is_older, lane_of};
