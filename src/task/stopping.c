#include "task/stopping.h"

#include "base/log.h"
#include "task/cluster.h"
#include "task/gates.h"
#include "task/lookup.h"
#include "task/parents.h"
#include "task/run.h"
#include "task/schedule.h"
#include "task/state.h"

#define LOGGER "taskd.task"
/* After the last kill, for hosts to die and outcomes to be stored. */
#define LAST_WAIT_MS 3000

static void check(struct message *message);
static void give_up(struct timer *timer);

static void (*on_stopped)(void);
static struct message check_soon = {.deliver = check};
static struct timer last_wait = {.fire = give_up};

static size_t count_both(enum stage stage)
{
    return table_count(false, stage) + table_count(true, stage);
}

static void conclude(void)
{
    engine.stopped = true;
    timer_stop(&last_wait);
    for (unsigned i = 0; i < pools_all()->len; i++)
        timer_stop(&((struct pool *)pools_all()->pdata[i])->period);
    size_t left[2] = {0};
    for (enum stage stage = STAGE_PARENTS; stage < STAGE_FINAL; stage++)
        for (int durable = 0; durable < 2; durable++)
            left[durable] += table_count(durable, stage);
    if (left[false])
        log_warn("%zu memory-only tasks did not finish and are lost", left[false]);
    if (left[true])
        log_info("%zu unfinished tasks stay stored for the next start", left[true]);
    waiters_dismiss();
    on_stopped();
}

static void check(UNUSED struct message *message)
{
    size_t under_way = count_both(STAGE_ADMITTING) + count_both(STAGE_LIMIT) + count_both(STAGE_POOL) +
                       count_both(STAGE_STORING);
    if (!engine.stopped && !under_way && !parents_are_deciding())
        conclude();
}

void stopping_check(void)
{
    if (engine.stopping)
        loop_later(&check_soon);
}

static void give_up(UNUSED struct timer *timer)
{
    log_warn("not waiting any longer for %zu tasks that still run and %zu outcomes that are not stored",
             count_both(STAGE_POOL), count_both(STAGE_STORING));
    conclude();
}

static bool any_job(UNUSED struct job *job)
{
    return true;
}

static bool is_durable_job(struct job *job)
{
    const struct task *task = CONTAINER_OF(job, struct task, job);
    return task->durable && !task->awaited;
}

/* Parks the tasks that may no longer start, and asks those of expired pools to stop. */
static void shut_out(void)
{
    for (unsigned i = 0; i < pools_all()->len; i++) {
        struct pool *pool = pools_all()->pdata[i];
        if (pool->expired || pool->paused)
            gates_reconsider(pool, any_job);
        else if (!pool->settings.await_termination)
            gates_reconsider(pool, is_durable_job);
    }
    static int64_t longest_grace_ms;
    g_autoptr(GPtrArray) tasks = table_unfinished();
    for (unsigned i = 0; i < tasks->len; i++) {
        struct task *task = tasks->pdata[i];
        if (task->stage == STAGE_LIMIT && task_next_stage(task) == STAGE_PARKED && task_withdraw(task))
            task_advance(task);
        if (task->stage == STAGE_POOL && task_pool(task) && task_pool(task)->expired) {
            longest_grace_ms = MAX(longest_grace_ms, task->lane->kind->type->kill_after_ms);
            run_stop(task, STOP_SHUTDOWN);
        }
    }
    bool all_expired = true;
    for (unsigned i = 0; i < pools_all()->len; i++)
        all_expired &= ((struct pool *)pools_all()->pdata[i])->expired;
    if (all_expired && !last_wait.source)
        timer_start(&last_wait, (longest_grace_ms + LAST_WAIT_MS) * 1000);
    stopping_check();
}

static void period_ended(struct timer *timer)
{
    CONTAINER_OF(timer, struct pool, period)->expired = true;
    shut_out();
}

void engine_stop(void (*stopped)(void))
{
    if (engine.stopped)
        return;
    bool at_once = engine.stopping;
    on_stopped = stopped;
    engine.stopping = true;
    if (!at_once) {
        schedules_stop();
        if (engine.shared)
            cluster_stop_claiming();
    }
    for (unsigned i = 0; i < pools_all()->len; i++) {
        struct pool *pool = pools_all()->pdata[i];
        pool->expired = at_once;
        pool->period.fire = period_ended;
        if (!at_once)
            timer_start(&pool->period, pool->settings.await_termination_period_ms * 1000);
    }
    shut_out();
}
