/*
 * A plugin for the benchmark: `family` submits as many children as its payload says, then awaits them all,
 * `approval` waits for a signal, and `work` computes for as many microseconds as its payload starts with.
 */
#include <stdlib.h>

#include <taskd/plugin.h>

#include "work.h"

#define MOST_CHILDREN 1000

static int family(taskd_task *task)
{
    long count = strtol(taskd_payload(task, NULL), NULL, 10);
    if (count > MOST_CHILDREN)
        return taskd_give_up(task, "at most %d children", MOST_CHILDREN);
    taskd_child *children[MOST_CHILDREN];
    for (long i = 0; i < count; i++)
        if (!(children[i] = taskd_submit(task, "noop", "x", 1, NULL)))
            return taskd_fail(task, "%s", taskd_child_error(task));
    for (long i = 0; i < count; i++)
        if (taskd_await(task, children[i], NULL, NULL) != TASKD_OK)
            return taskd_fail(task, "%s", taskd_child_error(task));
    return TASKD_OK;
}

static int approval(taskd_task *task)
{
    const char *answer;
    return taskd_step_signal(task, "approved", TASKD_FOREVER, &answer, NULL);
}

static int work(taskd_task *task)
{
    work_for(strtol(taskd_payload(task, NULL), NULL, 10));
    return TASKD_OK;
}

TASKD_PLUGIN(plugin)
{
    taskd_register(plugin, "approval", approval);
    taskd_register(plugin, "family", family);
    taskd_register(plugin, "work", work);
    return TASKD_OK;
}
