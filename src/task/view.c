#include "task/view.h"

#include "task/gates.h"
#include "task/kind.h"
#include "task/run.h"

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
    view->record.state = task_state(task, &view->record.reason);
    view->record.executor = task->lane->executor;
    view->record.finished_at = 0;
    view->record.result = NULL;
    view->record.error = NULL;
    if (view->record.state == STATE_RUNNING) {
        struct run *run = task_started_run(task);
        show_run(view, run, parts);
        view->record.reason = g_strdup(run_describe_stop(run));
    }
}

void task_view_close(struct task_view *view)
{
    g_free(view->record.reason);
    g_bytes_unref(view->live_log);
}
