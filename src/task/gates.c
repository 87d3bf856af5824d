#include "task/gates.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/sorted_set.h"
#include "task/cluster.h"
#include "task/keys.h"
#include "task/limits.h"
#include "task/outcome.h"
#include "task/parents.h"
#include "task/state.h"
#include "task/typos.h"

#define LOGGER "taskd.task"
/* So that a million tasks due at one instant do not hold up the loop. */
#define DUE_PER_TURN 10000

static int compare_times(const void *a, const void *b)
{
    const struct task *first = a, *second = b;
    if (first->time != second->time)
        return first->time < second->time ? -1 : 1;
    return (first->id > second->id) - (first->id < second->id);
}

static void ring(struct timer *timer);

static struct alarm {
    struct sorted_set tasks;
    struct timer timer;
} alarms[] = {
    [DUE_STEADY_US] = {{.compare = compare_times}, {.fire = ring}},
    [DUE_WALL_MS] = {{.compare = compare_times}, {.fire = ring}},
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

static void ring(struct timer *timer)
{
    struct alarm *alarm = CONTAINER_OF(timer, struct alarm, timer);
    struct task *task;
    for (int n = 0; n < DUE_PER_TURN && (task = sorted_set_first(&alarm->tasks)) && is_due(task); n++) {
        sorted_set_remove(&alarm->tasks, task);
        task_advance(task);
    }
    set_alarm(alarm);
}

void task_set_delay(struct task *task, int64_t delay_ms)
{
    task->due = delay_ms ? DUE_STEADY_US : DUE_NOW;
    task->time = clock_steady_us() + delay_ms * 1000;
}

static struct pool *find_or_move(struct task *task)
{
    struct lane *lane = task->lane;
    struct pool *pool = pool_find(lane->executor);
    if (pool && !pool->retired)
        return pool;
    pool = pool_find(lane->kind->type->executor);
    if (lane->tasks == 1)
        log_warn("executor %s is gone, so its tasks of type %s moved to %s", lane->executor, lane->kind->name,
                 pool->name);
    lane->tasks--;
    task->lane = kind_lane(lane->kind, pool->name, lane->owner);
    task->lane->tasks++;
    return pool;
}

static bool is_shut_out(const struct task *task, const struct pool *pool)
{
    return engine.stopping && (pool->expired || pool->paused ||
                               (task->durable && !pool->settings.await_termination && !task->awaited));
}

enum stage task_next_stage(struct task *task)
{
    const struct pool *pool = find_or_move(task);
    if (task->blocked)
        return STAGE_PARENTS;
    if (!is_due(task))
        return STAGE_TIME;
    if (keys_ahead_of(task))
        return STAGE_KEY;
    if (!task->lane->kind->offered)
        return STAGE_PLUGIN;
    if (is_shut_out(task, pool))
        return STAGE_PARKED;
    return limits_admit(task) ? STAGE_POOL : STAGE_LIMIT;
}

static void enter_pool(struct task *task)
{
    struct pool *pool = task_pool(task);
    limits_take(task);
    task->due = DUE_NOW;
    task->stalled = false;
    task->time = clock_steady_us();
    task->job.evictable = false;
    pool_notice_arrival(pool);
    INVARIANT(executor_enqueue(pool->executor, &task->job));
    if (task->awaited)
        executor_expedite(pool->executor, &task->job);
}

void task_advance(struct task *task)
{
    if (task->cancelled) {
        task_end(task, STATE_CANCELLED, CANCELLED_BY_REQUEST);
        return;
    }
    enum stage stage = task_next_stage(task);
    if (task_is_claimed(task) && stage != STAGE_POOL) {
        task_give_back(task);
        return;
    }
    task_set_stage(task, stage);
    if (stage != STAGE_POOL)
        limits_release(task);
    switch (stage) {
    case STAGE_PARENTS:
        parents_await(task);
        break;
    case STAGE_TIME:
        sorted_set_add(&alarms[task->due].tasks, task);
        if (sorted_set_first(&alarms[task->due].tasks) == task)
            set_alarm(&alarms[task->due]);
        break;
    case STAGE_PLUGIN:
        job_queue_push(&task->lane->kind->without_plugin, &task->job);
        if (task->lane->kind->without_plugin.length == 1)
            typos_warn_soon();
        break;
    case STAGE_LIMIT:
        limits_hold(task);
        break;
    case STAGE_POOL:
        enter_pool(task);
        break;
    default:
        break;
    }
}

bool task_withdraw(struct task *task)
{
    switch (task->stage) {
    case STAGE_PARENTS:
        parents_forget(task);
        break;
    case STAGE_TIME:
        sorted_set_remove(&alarms[task->due].tasks, task);
        break;
    case STAGE_PLUGIN:
        job_queue_remove(&task->lane->kind->without_plugin, &task->job);
        break;
    case STAGE_LIMIT:
        job_queue_remove(&task->lane->kind->limits.held, &task->job);
        break;
    case STAGE_POOL:
        if (atomic_load(&task->run) || !executor_remove(task_pool(task)->executor, &task->job))
            return false;
        limits_release(task);
        break;
    case STAGE_KEY:
    case STAGE_PARKED:
        break;
    default:
        return false;
    }
    task_set_stage(task, STAGE_STORING);
    return true;
}

void gates_reconsider(struct pool *pool, bool (*wanted)(struct job *))
{
    g_autoptr(GPtrArray) jobs = executor_remove_if(pool->executor, wanted);
    for (unsigned i = 0; i < jobs->len; i++) {
        struct task *task = CONTAINER_OF(jobs->pdata[i], struct task, job);
        limits_release(task);
        task_set_stage(task, STAGE_STORING);
    }
    for (unsigned i = 0; i < jobs->len; i++)
        task_advance(CONTAINER_OF(jobs->pdata[i], struct task, job));
}

void task_adopt(struct record *record, bool durable)
{
    struct task *task = task_new(record, durable);
    task_enter(task);
    task->awaited = task_is_claimed(task) && cluster_is_awaited(record);
    parents_note(task, record);
    task_keep_record(task, record);
    task_advance(task);
}

void task_adopt_stored(const struct record *record)
{
    struct task *task = task_new(record, true);
    task_enter(task);
    parents_note(task, record);
    task_advance(task);
}

void task_expedite(struct task *task)
{
    task->awaited = true;
    /* It cannot run before those ahead of it in its key have. */
    for (struct task *ahead; (ahead = keys_previous(task)) && !ahead->awaited; task = ahead)
        ahead->awaited = true;
    if (task->stage == STAGE_POOL && !atomic_load(&task->run))
        executor_expedite(task_pool(task)->executor, &task->job);
    else if ((task->stage == STAGE_LIMIT || task->stage == STAGE_PARKED) && task_withdraw(task))
        task_advance(task);
}

void gates_close(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(alarms); i++) {
        timer_stop(&alarms[i].timer);
        sorted_set_clear(&alarms[i].tasks);
    }
}
