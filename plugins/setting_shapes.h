/* A setting of the wrong shape reads as an absent one, so the task would run without it. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <taskd/plugin.h>

/* Whether there is an item (`[`) or a member (`.`) of that number below `name`. */
static inline bool has_part(taskd_task *task, const char *name, char separator, size_t index)
{
    char prefix[32];
    snprintf(prefix, sizeof prefix, "%s%c", name, separator);
    const char *rest;
    return taskd_setting_at(task, prefix, index, &rest) != NULL;
}

/* `names` ends with NULL. */
static inline int require_single_values(taskd_task *task, const char *const *names)
{
    for (; *names; names++) {
        if (has_part(task, *names, '[', 0) || has_part(task, *names, '.', 0))
            return taskd_give_up(
                task, "settings.%s takes one value; put text that starts with [ or { in quotes", *names);
    }
    return TASKD_OK;
}

static inline int require_plain_list(taskd_task *task, const char *name)
{
    size_t count = 0;
    while (taskd_setting_item(task, name, count))
        count++;
    if (has_part(task, name, '[', count) || has_part(task, name, '.', 0))
        return taskd_give_up(
            task, "settings.%s takes a plain list; put text that starts with [ or { or has \": \" in quotes",
            name);
    return TASKD_OK;
}

static inline int require_map(taskd_task *task, const char *name)
{
    const char *value = taskd_setting(task, name);
    if ((value && *value) || has_part(task, name, '[', 0))
        return taskd_give_up(task, "settings.%s takes names with one value each; write NAME: value below it",
                             name);
    return TASKD_OK;
}
