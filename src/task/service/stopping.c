/*
 * A stop first winds down: it waits for the running tasks of types that have their own period, and serves all
 * other work as usual. Then it drains the pools, each within its executor's period.
 */
#include "task/service/wiring.h"

#include "base/clock.h"
#include "base/log.h"
#include "task/attempt/run.h"
#include "task/core/dispatch.h"
#include "task/query/lookup.h"

#define LOGGER "taskd.task"
/* After the last kill, for hosts to die and outcomes to be stored. */
#define LAST_WAIT_MS 3000

static void give_up(struct timer *timer);
static void review_periods(struct timer *timer);
static void review_own_periods(struct timer *timer);

static const struct stop_hooks *hooks;
static enum { TASKS_RUN, REQUESTS_END, WRITES_END } drain_step;
static int64_t began_us, drain_began_us;
static bool skips_own_periods;
static bool gave_up;
static GHashTable *long_tasks; /* those in a pool whose type has its own period */
static struct timer review = {.fire = review_own_periods};
/* One for all pools, since a retired pool may be freed before its period is over. */
static struct timer next_period = {.fire = review_periods};
static bool check_is_due;
static struct timer last_wait = {.fire = give_up};

static size_t count_both(enum stage stage)
{
    return table_count(false, stage) + table_count(true, stage);
}

static void expire_all_pools(void)
{
    for (unsigned i = 0; i < pools_all()->len; i++)
        ((struct pool *)pools_all()->pdata[i])->expired = true;
}

static void conclude(void)
{
    engine.stopped = true;
    timer_stop(&last_wait);
    timer_stop(&review);
    timer_stop(&next_period);
    g_clear_pointer(&long_tasks, g_hash_table_unref);
    /* A memory-only task may yet fall due while the last replies go out. */
    expire_all_pools();
    size_t left[2] = {0};
    for (enum stage stage = STAGE_MOVING; stage < STAGE_FINAL; stage++)
        for (int durable = 0; durable < 2; durable++)
            left[durable] += table_count(durable, stage);
    if (left[false])
        log_warn("losing %zu memory-only task%s that did not finish", left[false], PLURAL(left[false]));
    if (left[true])
        log_info("keeping %zu unfinished task%s stored for the next start", left[true], PLURAL(left[true]));
    waiters_answer_all();
    hooks->stopped();
}

static void on_requests_ended(void);

static void check(struct message *message)
{
    size_t under_way = count_both(STAGE_LIMIT) + count_both(STAGE_POOL) + count_both(STAGE_STORING) +
                       (drain_step == WRITES_END ? count_both(STAGE_ADMITTING) : 0);
    check_is_due = false;
    if (engine.stopped || drain_step == REQUESTS_END || (under_way && !gave_up))
        return;
    if (engine.stepping && !gave_up) {
        check_is_due = true;
        loop_post(message);
    } else if (drain_step == TASKS_RUN) {
        drain_step = REQUESTS_END;
        hooks->drained(on_requests_ended);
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

static void on_requests_ended(void)
{
    drain_step = WRITES_END;
    check_soon();
}

static bool has_own_period(const struct task *task)
{
    return task->class->type->settings->has_own_period;
}

void stopping_observe(struct task *task, enum stage from)
{
    if (!long_tasks)
        return;
    if (task->stage == STAGE_POOL ? has_own_period(task) && g_hash_table_add(long_tasks, task)
                                  : from == STAGE_POOL && g_hash_table_remove(long_tasks, task))
        timer_start(&review, 0);
    if (engine.stopping)
        check_soon();
}

static void give_up(UNUSED struct timer *timer)
{
    log_warn("not waiting any longer for %zu running task%s and %zu unstored outcome%s",
             count_both(STAGE_POOL), PLURAL(count_both(STAGE_POOL)), count_both(STAGE_STORING),
             PLURAL(count_both(STAGE_STORING)));
    gave_up = true;
    check_soon();
}

static bool is_shut_out(struct job *job)
{
    return task_is_shut_out(job_task(job), task_pool(job_task(job)));
}

/* Parks the tasks that may no longer start, and asks those of expired pools to stop. */
static void shut_out(void)
{
    if (engine.stopped)
        return;
    for (unsigned i = 0; i < pools_all()->len; i++)
        dispatch_reconsider(pools_all()->pdata[i], is_shut_out);
    static int64_t longest_grace_ms;
    g_autoptr(GPtrArray) tasks = table_unfinished();
    for (unsigned i = 0; i < tasks->len; i++) {
        struct task *task = tasks->pdata[i];
        if (task->stage == STAGE_LIMIT && task_is_shut_out(task, task_find_pool(task)) && task_withdraw(task))
            task_advance_soon(task);
        if (task->stage == STAGE_POOL && has_own_period(task))
            g_hash_table_add(long_tasks, task);
        if (task->stage == STAGE_POOL && task_pool(task) && task_pool(task)->expired) {
            longest_grace_ms = MAX(longest_grace_ms, task->class->type->settings->kill_after_ms);
            run_stop(task, STOP_SHUTDOWN);
        }
    }
    if (!engine.stopping)
        return;
    if (!next_period.source && !last_wait.source)
        timer_start(&last_wait, (longest_grace_ms + LAST_WAIT_MS) * 1000);
    check_soon();
}

static void review_periods(UNUSED struct timer *timer)
{
    int64_t elapsed_us = clock_steady_us() - drain_began_us, next_us = INT64_MAX;
    for (unsigned i = 0; i < pools_all()->len; i++) {
        struct pool *pool = pools_all()->pdata[i];
        int64_t left_us = pool->settings.await_termination_period_ms * 1000 - elapsed_us;
        pool->expired |= left_us <= 0;
        if (!pool->expired)
            next_us = MIN(next_us, left_us);
    }
    timer_stop(&next_period);
    if (next_us < INT64_MAX)
        timer_start(&next_period, next_us);
    shut_out();
}

static void drain(bool at_once)
{
    if (!engine.stopping)
        hooks->draining();
    engine.stopping = true;
    drain_began_us = clock_steady_us();
    if (at_once)
        expire_all_pools();
    review_periods(NULL);
}

/* Stops the tasks whose own period is over, and begins the last drain once no other is left. */
static void review_own_periods(UNUSED struct timer *timer)
{
    int64_t elapsed_us = clock_steady_us() - began_us, next_us = INT64_MAX;
    g_autoptr(GList) tasks = g_hash_table_get_keys(long_tasks);
    for (const GList *item = tasks; item; item = item->next) {
        struct task *task = item->data;
        int64_t left_us = task->class->type->settings->await_termination_period_ms * 1000 - elapsed_us;
        if (left_us > 0)
            next_us = MIN(next_us, left_us);
        else if (!task_has_running_parent(task) &&
                 atomic_load(&task->run)) /* a parent would await it in vain */
            run_stop(task, STOP_SHUTDOWN);
    }
    if (next_us < INT64_MAX)
        timer_start(&review, next_us);
    if (!engine.stopping && (next_us == INT64_MAX || skips_own_periods))
        drain(false);
}

void stopping_follow_settings(void)
{
    if (!long_tasks)
        return;
    g_hash_table_remove_all(long_tasks);
    shut_out();
    timer_start(&review, 0);
}

void stopping_skip_own_periods(void)
{
    skips_own_periods = true;
    if (long_tasks)
        review_own_periods(NULL);
}

void stopping_begin(const struct stop_hooks *stop_hooks)
{
    if (engine.winding_down) {
        if (!engine.stopped)
            drain(true);
        return;
    }
    hooks = stop_hooks;
    began_us = clock_steady_us();
    long_tasks = g_hash_table_new(NULL, NULL);
    engine.winding_down = true;
    shut_out();
    review_own_periods(NULL);
    if (!engine.stopping)
        log_info("waiting for %u running task%s of types with their own await-termination-period; other work "
                 "goes on",
                 g_hash_table_size(long_tasks), PLURAL(g_hash_table_size(long_tasks)));
}
