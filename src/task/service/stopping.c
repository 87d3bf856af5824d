#include "task/service/wiring.h"

#include "base/log.h"
#include "task/attempt/run.h"
#include "task/core/dispatch.h"
#include "task/query/lookup.h"

#define LOGGER "taskd.task"
/* After the last kill, for hosts to die and outcomes to be stored. */
#define LAST_WAIT_MS 3000

static void give_up(struct timer *timer);

static void (*on_stopped)(void);
static bool check_is_due;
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
    for (enum stage stage = STAGE_MOVING; stage < STAGE_FINAL; stage++)
        for (int durable = 0; durable < 2; durable++)
            left[durable] += table_count(durable, stage);
    if (left[false])
        log_warn("%zu memory-only tasks did not finish and are lost", left[false]);
    if (left[true])
        log_info("%zu unfinished tasks stay stored for the next start", left[true]);
    waiters_dismiss();
    on_stopped();
}

static void check(struct message *message)
{
    size_t under_way = count_both(STAGE_ADMITTING) + count_both(STAGE_LIMIT) + count_both(STAGE_POOL) +
                       count_both(STAGE_STORING);
    check_is_due = false;
    if (engine.stopped || under_way)
        return;
    if (engine.stepping) {
        check_is_due = true;
        loop_post(message);
    } else {
        conclude();
    }
}

static void check_soon(void)
{
    static struct message message = {.deliver = check};
    if (!check_is_due)
        loop_later(&message);
    check_is_due = true;
}

void stopping_observe(UNUSED struct task *task, UNUSED enum stage from)
{
    if (engine.stopping)
        check_soon();
}

static void give_up(UNUSED struct timer *timer)
{
    log_warn("not waiting any longer for %zu tasks that still run and %zu outcomes that are not stored",
             count_both(STAGE_POOL), count_both(STAGE_STORING));
    conclude();
}

static bool is_durable_job(struct job *job)
{
    const struct task *task = CONTAINER_OF(job, struct task, job);
    return task->durable && !task->awaited;
}

/* Parks the tasks that may no longer start, and asks those of expired pools to stop. */
static void shut_out(UNUSED struct message *message)
{
    for (unsigned i = 0; i < pools_all()->len; i++) {
        struct pool *pool = pools_all()->pdata[i];
        if (pool->expired || pool->paused)
            dispatch_reconsider(pool, NULL);
        else if (!pool->settings.await_termination)
            dispatch_reconsider(pool, is_durable_job);
    }
    static int64_t longest_grace_ms;
    g_autoptr(GPtrArray) tasks = table_unfinished();
    for (unsigned i = 0; i < tasks->len; i++) {
        struct task *task = tasks->pdata[i];
        if (task->stage == STAGE_LIMIT && task_is_shut_out(task, task_find_pool(task)) && task_withdraw(task))
            task_advance_soon(task);
        if (task->stage == STAGE_POOL && task_pool(task) && task_pool(task)->expired) {
            longest_grace_ms = MAX(longest_grace_ms, task->class->type->settings->kill_after_ms);
            run_stop(task, STOP_SHUTDOWN);
        }
    }
    bool all_expired = true;
    for (unsigned i = 0; i < pools_all()->len; i++)
        all_expired &= ((struct pool *)pools_all()->pdata[i])->expired;
    if (all_expired && !last_wait.source)
        timer_start(&last_wait, (longest_grace_ms + LAST_WAIT_MS) * 1000);
    check_soon();
}

static void period_ended(struct timer *timer)
{
    static struct message once_for_all = {.deliver = shut_out};
    CONTAINER_OF(timer, struct pool, period)->expired = true;
    loop_later(&once_for_all);
}

void stopping_begin(void (*stopped)(void))
{
    if (engine.stopped)
        return;
    bool at_once = engine.stopping;
    on_stopped = stopped;
    engine.stopping = true;
    for (unsigned i = 0; i < pools_all()->len; i++) {
        struct pool *pool = pools_all()->pdata[i];
        pool->expired = at_once;
        pool->period.fire = period_ended;
        if (!at_once)
            timer_start(&pool->period, pool->settings.await_termination_period_ms * 1000);
    }
    shut_out(NULL);
}
