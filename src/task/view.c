#include "task/view.h"

#include "base/clock.h"
#include "base/id.h"
#include "task/keys.h"
#include "task/limits.h"
#include "task/parents.h"
#include "task/pools.h"
#include "task/run.h"

#define DUE_SLACK_MS 1000

static enum job_place place_in_pool(struct task *task)
{
    const struct pool *pool = task->stage == STAGE_POOL ? task_pool(task) : NULL;
    return pool ? executor_place(pool->executor, &task->job) : JOB_TAKEN;
}

static enum task_state state_at(struct task *task, enum job_place place)
{
    if (task->stage == STAGE_FINAL)
        return task->record->state;
    if (task_started_run(task))
        return STATE_RUNNING;
    if (task->stage == STAGE_POOL && place != JOB_DEFERRED)
        return STATE_QUEUED;
    return task->stage == STAGE_TIME ? STATE_SCHEDULED : STATE_WAITING;
}

enum task_state task_state(struct task *task)
{
    return state_at(task, place_in_pool(task));
}

static char *describe_pool_wait(const struct pool *pool, enum job_place place)
{
    if (place != JOB_QUEUED && place != JOB_DEFERRED)
        return g_strdup("about to start");
    if (pool->paused)
        return g_strconcat("executor ", pool->name, " is paused", NULL);
    if (pool_is_held(pool))
        return g_strdup("the store cannot be written");
    return g_strconcat(place == JOB_QUEUED ? "waiting for a thread of executor "
                                           : "waiting for room in executor ",
                       pool->name, NULL);
}

/* A delay runs on the steady clock. Only a step of the wall clock takes it far from what the record says. */
static int64_t due_instant(const struct task *task, int64_t recorded)
{
    if (task->due == DUE_WALL_MS)
        return task->time;
    int64_t reckoned = clock_wall_ms() + (task->time - clock_steady_us()) / 1000;
    return ABS(reckoned - recorded) < DUE_SLACK_MS ? recorded : reckoned;
}

static char *describe_wait(struct task *task, const struct record *record, enum job_place place)
{
    char text[MAX(ID_TEXT_SIZE, INSTANT_TEXT_SIZE)];
    switch (task->stage) {
    case STAGE_PARENTS:
        return g_strdup_printf("waiting for %s to succeed", id_format(parents_first_open(task), text));
    case STAGE_TIME:
        instant_format(due_instant(task, record->due_at), text);
        return g_strdup_printf(task->stalled ? "it could not be started (the log says why); next try at %s"
                                             : "not due until %s",
                               text);
    case STAGE_KEY:
        return g_strdup_printf("waiting for task %s, which is ahead of it in its key",
                               id_format(keys_ahead_of(task), text));
    case STAGE_PLUGIN:
        if (!task->lane->kind->known)
            return g_strdup_printf("waiting for type %s, which is gone: " TYPE_IS_GONE,
                                   task->lane->kind->name);
        return g_strdup_printf("waiting for a missing plugin: none offers the handler %s",
                               task->lane->kind->handler);
    case STAGE_LIMIT:
        return limits_describe(task->lane->kind);
    case STAGE_PARKED:
        return g_strdup("taskd is stopping");
    case STAGE_POOL:
        return describe_pool_wait(task_pool(task), place);
    default:
        return g_strdup("a change to it is being stored");
    }
}

const struct record *task_view_record_of(struct task *task)
{
    const struct run *run = task_started_run(task);
    return task->record ?: run ? run->record : NULL;
}

static void show_run(struct task_view *view, struct run *run, enum record_parts parts)
{
    struct record *record = &view->record;
    /* Its outcome may be in the record already, but must not show before it is stored. */
    uint32_t count = 0;
    for (; count < record->attempt_count && record->attempts[count].number < run->call.attempt; count++)
        view->attempts[count] = record->attempts[count];
    if (count < record->attempt_count && record->attempts[count].log)
        view->live_log = g_bytes_ref(record->attempts[count].log);
    else if (parts & PART_LOGS)
        view->live_log = plugin_call_read_log(&run->call);
    view->attempts[count] = (struct attempt){
        .number = run->call.attempt,
        .outcome = OUTCOME_RUNNING,
        .started_at = run->started_at,
        .thread = run->thread,
        .plugin = run->call.plugin,
        .log = view->live_log,
    };
    record->attempts = view->attempts;
    record->attempt_count = count + 1;
    record->has_progress = plugin_call_progress(&run->call, &record->progress);
}

void task_view_open(struct task_view *view, struct task *task, const struct record *record,
                    enum record_parts parts)
{
    view->record = *record;
    view->record.reason = NULL;
    view->live_log = NULL;
    if (task->stage == STAGE_FINAL)
        return;
    enum job_place place = place_in_pool(task);
    view->record.state = state_at(task, place);
    view->record.executor = task->lane->executor;
    view->record.finished_at = 0;
    view->record.result = NULL;
    view->record.error = NULL;
    if (view->record.state == STATE_RUNNING) {
        struct run *run = task_started_run(task);
        show_run(view, run, parts);
        view->record.reason = run_describe(run);
    } else {
        view->record.reason = describe_wait(task, record, place);
    }
}

void task_view_close(struct task_view *view)
{
    g_free(view->record.reason);
    g_bytes_unref(view->live_log);
}
