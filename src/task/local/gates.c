#include "base/clock.h"
#include "base/id.h"
#include "base/sorted_set.h"
#include "task/core/group.h"
#include "task/core/task_type.h"
#include "task/local/internal.h"
#include "task/local/local.h"
#include "task/query/batch.h"

/* So that a million tasks due at one instant do not hold up the loop. */
#define DUE_PER_TURN 10000
#define DUE_SLACK_MS 1000

static int compare_times(const void *a, const void *b)
{
    const struct task *first = a, *second = b;
    return COMPARE(first->time, second->time) ?: COMPARE(first->id, second->id);
}

static void on_alarm(struct timer *timer);

static struct alarm {
    struct sorted_set tasks;
    struct timer timer;
} alarms[] = {
    [DUE_STEADY_US] = {{.compare = compare_times}, {.fire = on_alarm}},
    [DUE_WALL_MS] = {{.compare = compare_times}, {.fire = on_alarm}},
};

static bool is_due(const struct task *task)
{
    return task->due == DUE_NOW ||
           task->time <= (task->due == DUE_WALL_MS ? clock_wall_ms() : clock_steady_us());
}

static void set_alarm(struct alarm *alarm)
{
    const struct task *first = sorted_set_first(&alarm->tasks);
    if (!first)
        timer_stop(&alarm->timer);
    else if (first->due == DUE_WALL_MS)
        timer_start_at(&alarm->timer, first->time);
    else
        timer_start(&alarm->timer, first->time - clock_steady_us());
}

static void on_alarm(struct timer *timer)
{
    struct alarm *alarm = CONTAINER_OF(timer, struct alarm, timer);
    struct task *task;
    for (int n = 0; n < DUE_PER_TURN && (task = sorted_set_first(&alarm->tasks)) && is_due(task); n++) {
        sorted_set_remove(&alarm->tasks, task);
        gates_resume(task);
    }
    set_alarm(alarm);
}

enum stage gates_next_stage(struct task *task)
{
    const struct pool *pool = task_find_pool(task);
    if (task->blocked)
        return STAGE_PARENTS;
    if (!is_due(task))
        return task->resumes && !task->stalled ? STAGE_SUSPENDED : STAGE_TIME;
    if (task->parts && (!keys_admit(task) || unique_ahead_of(task)))
        return STAGE_KEY;
    if (!task->class->type->offered)
        return STAGE_HANDLER;
    if (task_is_shut_out(task, pool))
        return STAGE_PARKED;
    return limits_admit(task) ? STAGE_POOL : STAGE_LIMIT;
}

static bool end_if_unwanted(struct task *task)
{
    if (!task->superseded && !task->cancelled && !(task->parts && expiry_has_passed(task)))
        return false;
    if (task->blocked)
        parents_forget(task);
    if (task->superseded)
        unique_end(task);
    else if (task->cancelled)
        local_end(task, STATE_CANCELLED, CANCELLED_BY_REQUEST, NULL);
    else
        local_end(task, STATE_DISCARDED, DISCARDED_EXPIRED, NULL);
    return true;
}

void gates_advance(struct task *task)
{
    if (end_if_unwanted(task))
        return;
    enum stage stage = gates_next_stage(task);
    if (stage == STAGE_POOL) {
        limits_take(task);
        task_enter_pool(task);
        return;
    }
    task_transition(task, stage);
    /* Right after a start, tasks wait for their plugin to load. Time at any other gate is no wait for a
     * thread. */
    task->has_waited &= stage == STAGE_HANDLER;
    if (stage != STAGE_LIMIT)
        limits_release(task);
    if (stage == STAGE_PARENTS) {
        parents_await(task);
    } else if (stage == STAGE_TIME || stage == STAGE_SUSPENDED) {
        sorted_set_add(&alarms[task->due].tasks, task);
        if (sorted_set_first(&alarms[task->due].tasks) == task)
            set_alarm(&alarms[task->due]);
    } else if (stage == STAGE_HANDLER) {
        job_queue_push(&task->class->type->without_handler, &task->job);
        if (task->class->type->without_handler.length == 1)
            typos_warn_soon();
    } else if (stage == STAGE_LIMIT) {
        limits_hold(task);
    }
}

void gates_resume(struct task *task)
{
    task_transition(task, STAGE_MOVING);
    gates_advance(task);
}

void gates_leave(struct task *task)
{
    if (task->stage == STAGE_PARENTS)
        parents_forget(task);
    else if (task->stage == STAGE_TIME || task->stage == STAGE_SUSPENDED)
        sorted_set_remove(&alarms[task->due].tasks, task);
    else if (task->stage == STAGE_HANDLER)
        job_queue_remove(&task->class->type->without_handler, &task->job);
    else if (task->stage == STAGE_LIMIT)
        limits_unhold(task);
}

/* A delay runs on the steady clock. Only a step of the wall clock takes it far from what the record says. */
static int64_t due_instant(const struct task *task, int64_t recorded)
{
    if (task->due == DUE_WALL_MS)
        return task->time;
    int64_t reckoned = clock_wall_ms() + (task->time - clock_steady_us()) / 1000;
    return ABS(reckoned - recorded) < DUE_SLACK_MS ? recorded : reckoned;
}

void gates_explain(struct task *task, struct wait_reason *reason)
{
    struct task_type *type = task->class->type;
    if (task->stage == STAGE_PARENTS)
        *reason = (struct wait_reason){WAIT_PARENT, .id = parents_first_open(task)};
    else if (task->stage == STAGE_TIME)
        *reason = (struct wait_reason){task->stalled ? WAIT_STALLED : WAIT_TIME,
                                       .at = due_instant(task, reason->at)};
    else if (task->stage == STAGE_KEY)
        *reason = keys_admit(task) ? (struct wait_reason){WAIT_TWIN, .id = unique_ahead_of(task)}
                                   : keys_explain(task);
    else if (task->stage == STAGE_HANDLER)
        *reason = (struct wait_reason){type->known ? WAIT_HANDLER : WAIT_TYPE, .name = type->handler};
    else if (task->stage == STAGE_LIMIT)
        *reason = limits_explain(task);
    else
        reason->cause = WAIT_STOPPING;
}

void local_task_join(struct task *task, const struct record *record)
{
    if (record->key)
        keys_join(task, record->key);
    if (record->unique)
        unique_join(task, record);
    if (record->group)
        group_join(task, record->group);
    if (record_expiry(record))
        expiry_watch(task, record_expiry(record));
}

struct task *local_task_new(const struct record *record, bool durable)
{
    struct task *task = task_new(record, durable);
    if (task->parts)
        local_task_join(task, record);
    if (record->batch)
        batch_join(task, record);
    return task;
}

/* Time at a gate is no wait for a thread, and the store does not keep when a gate opened. */
static bool may_have_been_held(const struct task *task, const struct record *record)
{
    const struct type_settings *type = task->class->type->settings;
    return record->after || record->suspended_in || record->key || record->unique || type->concurrency ||
           type->rate_limit.count || type->group_concurrency || type->group_rate_limit.count;
}

static int64_t ready_at(const struct record *record)
{
    const struct attempt *last = record_last_attempt(record);
    int64_t queued_at = record->sequence > record->id ? id_instant(record->sequence) : record->submitted_at;
    return MAX(MAX(queued_at, record->due_at), last ? last->finished_at ?: last->started_at : 0);
}

void gates_adopt(const struct record *record, bool durable)
{
    struct task *task = local_task_new(record, durable);
    if (engine.recovering && is_due(task) && !may_have_been_held(task, record))
        task_set_waited(task, clock_wall_ms() - ready_at(record));
    task_transition(task, STAGE_MOVING);
    parents_register(task, record);
    suspension_recover(task, record);
    unique_settle(task, record);
    /* Other records may have been read without their heavy parts. */
    if (task->pristine && record->payload && task_would_keep_record(task))
        task_keep_record(task, record_copy(record));
    gates_advance(task);
}

void local_follow_types(void)
{
    for (unsigned i = 0; i < task_types_all()->len; i++) {
        struct task_type *type = task_types_all()->pdata[i];
        limits_configure(type);
        for (struct job *job; type->offered && (job = type->without_handler.head);) {
            task_withdraw(job_task(job));
            task_advance_soon(job_task(job));
        }
    }
}

void local_close(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(alarms); i++) {
        timer_stop(&alarms[i].timer);
        sorted_set_clear(&alarms[i].tasks);
    }
    expiry_close();
    for (unsigned i = 0; i < task_types_all()->len; i++)
        limits_close(task_types_all()->pdata[i]);
}

/* The end of a task that does not run: it is cancelled or discarded. */
struct ending {
    struct store_write write;
    struct change end;
    struct task *task;
    struct follow_up follow_up;
};

void local_ended(struct task *task, const struct change *end)
{
    struct record *record = task_take_record(task);
    if (record)
        record_end(record, end->state, end->text, end->at);
    task_finish(task, end->state, record);
}

static void end_stored(struct store_write *write, UNUSED enum write_result result)
{
    g_autofree struct ending *ending = CONTAINER_OF(write, struct ending, write);
    follow_up_start(&ending->follow_up);
    local_ended(ending->task, &ending->end);
    g_free((char *)ending->end.text);
}

void local_end(struct task *task, enum task_state state, const char *error, struct record *follow_up)
{
    struct ending *ending = g_new(struct ending, 1);
    *ending = (struct ending){{.must_persist = true, .deferrable = task->blocked && !task->superseded},
                              {CHANGE_END, state, task->id, .text = g_strdup(error), .at = clock_wall_ms()},
                              .task = task};
    if (task->stage != STAGE_STORING)
        task_transition(task, STAGE_STORING);
    if (task->durable)
        *write_add(&ending->write, CHANGE_END) = ending->end;
    ending->follow_up = follow_up_prepare(follow_up, &ending->write);
    write_or_skip(&ending->write, end_stored);
}
