#include "task/attempt/run.h"

#include "base/block_cache.h"
#include "base/clock.h"
#include "base/id.h"
#include "base/log.h"
#include "task/core/dispatch.h"
#include "task/core/group.h"

#define LOGGER "taskd.task"
/* Outcomes count as at least this large, which bounds how many can wait for the store. */
#define LEAST_OUTCOME_BYTES 16384
/* Only a slow task can afford, every time, the system calls that measure its CPU time and wake the loop. */
#define SLOW_RUN_US 1000
#define CPU_SAMPLE_EVERY 64

/* In `task->run`: it was stopped after a pool thread took it and before that thread published its run. */
static struct run stopped_before_start;

static struct block_cache runs = {sizeof(struct run), .limit = 512};
static const struct child_operations *children;
static _Thread_local struct run *current;
static _Thread_local unsigned runs_unmeasured = CPU_SAMPLE_EVERY;

static void on_began(struct message *message);
static void on_ended(struct message *message);

struct run *run_allocate(void)
{
    return block_cache_take(&runs);
}

static void on_starting(struct plugin_call *call)
{
    struct run *run = CONTAINER_OF(call, struct run, call);
    run->started_us = clock_steady_us();
    run->started_at = clock_wall_ms();
    if (run->slot) {
        run->slot->started_at = run->started_at;
        run->slot->attempt = call->attempt;
        g_strlcpy(run->slot->thread, run->thread, sizeof run->slot->thread);
        g_strlcpy(run->slot->plugin, call->plugin, sizeof run->slot->plugin);
        atomic_store_explicit(&run->slot->task, call->id, memory_order_release);
    }
    atomic_store_explicit(&run->started, true, memory_order_release);
    if (call->timeout_ms || call->type_settings->rate_limit.count ||
        call->type_settings->group_rate_limit.count)
        loop_post(&run->began);
}

static void on_host_died(struct plugin_call *call)
{
    struct run *run = CONTAINER_OF(call, struct run, call);
    children->stop_awaiting(run);
    run_cancel_children(run);
}

static enum call_result call_handler(struct run *run)
{
    struct plugin_call *call = &run->call;
    g_autoptr(GError) error = NULL;
    run->record = run->task->record ?: read_ahead_get(run->pool, run->task, &error);
    if (!run->record) {
        call->error = g_strconcat("it could not be read: ", error->message, NULL);
        return CALL_NO_HOST;
    }
    const struct record *record = run->record;
    /* An expired task goes back to its queue, which discards it. */
    if (record->expires_at && record_is_expired(record, clock_wall_ms()))
        return CALL_NO_HANDLER;
    call->limits = &run->settings->limits;
    call->type = record->type;
    call->key = record->key;
    call->context = record->context;
    call->id = record->id;
    call->attempt = record_next_attempt(record);
    call->timeout_ms = record->timeout_ms ?: call->type_settings->timeout_ms;
    call->payload = record->payload;
    call->alone = record->alone;
    call->measures_cpu = ++runs_unmeasured > CPU_SAMPLE_EVERY;
    call->submit_child = children->submit;
    call->await_child = children->await;
    call->host_died = on_host_died;
    call->starting = on_starting;
    call->steps.keeper = children->steps;
    call->steps.stored = &run->record->steps;
    call->steps.retries = record->retries;
    if (record->suspended_in && record->attempt_count) {
        const struct queue_operations *queue = task_queue(run->task);
        call->earlier_log = record_last_attempt(record)->log;
        call->steps.woken_in = record->suspended_in;
        call->steps.clock_slack_ms = queue->has_one_clock ? 0 : queue->clock_slack_ms;
    }
    QUEUE_CALL(task_queue(run->task), before_run, run);
    return plugin_call_settle_steps(call, plugin_call_run(call, run->worker));
}

static bool was_slow(const struct run *run)
{
    return run->ended_us - run->started_us > SLOW_RUN_US;
}

static void run_perform(void *pool, struct worker *worker, struct job *job)
{
    struct task *task = job_task(job);
    struct run *run = current = run_allocate(), *none = NULL;
    *run = (struct run){
        .task = task,
        .pool = pool,
        .worker = worker,
        .outside = worker->outside,
        .slot = task->durable ? slot_acquire() : NULL,
        .began.deliver = on_began,
        .ended.deliver = on_ended,
    };
    memcpy(run->thread, worker->name, sizeof run->thread);
    run->settings = task_type_acquire(task->class->type, &run->call.type_settings, &run->call.handler);
    run->result =
        atomic_compare_exchange_strong(&task->run, &none, run) ? call_handler(run) : CALL_NO_HANDLER;
    worker->brief = run->call.brief;
    run->ended_us = clock_steady_us();
    run->ended_at = clock_wall_ms();
    if (was_slow(run))
        runs_unmeasured = CPU_SAMPLE_EVERY;
    else if (run->call.measures_cpu)
        runs_unmeasured = 0;
    if (run->slot) {
        run->weight = LEAST_OUTCOME_BYTES + (run->record ? record_weight(run->record) : 0) +
                      (run->call.result ? g_bytes_get_size(run->call.result) : 0);
        slot_finish(run->weight);
    }
}

static void run_report(UNUSED void *pool, struct worker *worker, UNUSED struct job *job)
{
    (worker->goes_on && !was_slow(current) ? loop_post_in_stream : loop_post)(&current->ended);
}

static void run_thread_ends(UNUSED void *pool, UNUSED struct worker *worker)
{
    plugin_thread_ends();
    slots_thread_ends();
}

static int64_t ready_since_us(struct job *job)
{
    return job_task(job)->time;
}

struct pool_hooks run_pool_hooks(const struct child_operations *child_operations)
{
    children = child_operations;
    return (struct pool_hooks){
        {.run = run_perform, .after = run_report, .thread_ends = run_thread_ends, .grouping = &task_grouping},
        .ready_since_us = ready_since_us,
        .created = read_ahead_open,
        .freed = read_ahead_close};
}

struct run *task_started_run(struct task *task)
{
    struct run *run = atomic_load(&task->run);
    return run && atomic_load(&run->started) ? run : NULL;
}

static void on_grace_over(struct timer *timer)
{
    struct run *run = CONTAINER_OF(timer, struct run, timer);
    char id[ID_TEXT_SIZE];
    run->overdue = !plugin_call_kill(&run->call);
    if (run->overdue)
        log_warn("task %s of type %s is overdue: it ignores the request to stop, and with isolation none it "
                 "cannot be killed",
                 id_format(run->task->id, id), run->task->class->type->name);
}

void run_stop(struct task *task, enum stop_cause cause)
{
    struct run *run = NULL;
    if (atomic_compare_exchange_strong(&task->run, &run, &stopped_before_start) ||
        run == &stopped_before_start)
        return;
    if (run->slot && cause == STOP_CANCEL)
        run->slot->cancelled = true;
    bool first = !run->cause;
    run->cause = MAX(run->cause, cause);
    if (!first)
        return;
    run->stopped_us = clock_steady_us();
    plugin_call_stop(&run->call);
    run->timer.fire = on_grace_over;
    timer_start(&run->timer, run->call.type_settings->kill_after_ms * 1000);
    children->stop_awaiting(run);
    /* Not only when the run ends: the handler may need the thread of a child before it can return. */
    if (cause != STOP_SHUTDOWN)
        run_cancel_children(run);
}

bool task_cancel(struct task *task)
{
    task->cancelled = true;
    if (task_withdraw(task)) {
        task_queue(task)->advance(task);
        return false;
    }
    if (task->stage != STAGE_POOL)
        return false;
    run_stop(task, STOP_CANCEL);
    return task_started_run(task);
}

void task_cancel_quietly(uint64_t id)
{
    struct task *task = table_find(id);
    if (!task)
        QUEUE_CALL(engine.durable_queue, cancel, id, NULL, NULL);
    else if (task->stage != STAGE_FINAL)
        task_cancel(task);
}

GArray *run_take_children(struct run *run, uint64_t id)
{
    unsigned count = run->children ? run->children->len : 0, first = count;
    while (first && g_array_index(run->children, uint64_t, first - 1) > id)
        first--;
    if (first == count)
        return NULL;
    GArray *taken = g_array_new(false, false, sizeof(uint64_t));
    g_array_append_vals(taken, &g_array_index(run->children, uint64_t, first), count - first);
    g_array_set_size(run->children, first);
    return taken;
}

void run_cancel_children(struct run *run)
{
    g_autoptr(GArray) ids = run_take_children(run, run->kept_child);
    for (unsigned i = 0; ids && i < ids->len; i++)
        task_cancel_quietly(g_array_index(ids, uint64_t, i));
}

char *run_describe(struct run *run)
{
    static const char *const descriptions[] = {
        [STOP_SHUTDOWN] = "asked to stop, because taskd is stopping",
        [STOP_TIMEOUT] = "asked to stop, because its time is up",
        [STOP_CANCEL] = "asked to stop, because it was cancelled",
        [STOP_CLAIM_LOST] = "asked to stop, because another node has claimed it",
    };
    if (run->overdue)
        return g_strdup("overdue: it was asked to stop and still holds its thread, since code inside the "
                        "daemon cannot be killed");
    const char *stop = descriptions[run->cause];
    g_autofree char *own = plugin_call_reason(&run->call);
    return stop && own ? g_strconcat(stop, "; ", own, NULL) : g_strdup(stop ?: own);
}

static void on_time_up(struct timer *timer)
{
    run_stop(CONTAINER_OF(timer, struct run, timer)->task, STOP_TIMEOUT);
}

static void on_began(struct message *message)
{
    struct run *run = CONTAINER_OF(message, struct run, began);
    QUEUE_CALL(task_queue(run->task), started, run);
    if (run->call.timeout_ms && !run->cause) {
        run->timer.fire = on_time_up;
        timer_start(&run->timer, run->started_us + run->call.timeout_ms * 1000 - clock_steady_us());
    }
}

static void measure(const struct run *run)
{
    struct pool *pool = run->pool;
    int64_t run_us = run->ended_us - run->started_us;
    histogram_add(&pool->wait_time, MAX(run->started_us - run->task->time, 0), run->ended_us);
    histogram_add(&pool->run_time, run_us, run->ended_us);
    if (run->call.measures_cpu) {
        pool->sampled_run_us += run_us;
        pool->sampled_cpu_us += run->call.cpu_us;
    }
}

static void on_ended(struct message *message)
{
    struct run *run = CONTAINER_OF(message, struct run, ended);
    struct task *task = run->task;
    timer_stop(&run->timer);
    task->pristine = false;
    if (run->started) {
        QUEUE_CALL(task_queue(task), started, run);
        if (!run->outside)
            measure(run);
    }
    QUEUE_CALL(task_queue(task), release_permit, task);
    /* A request to stop that came after the handler had returned cut nothing short. */
    if (run->cause != STOP_CLAIM_LOST && run->stopped_us > run->ended_us)
        run->cause = STOP_NONE;
    if (task->record)
        run->record = task_take_record(task);
    atomic_store(&task->run, run);
    outcome_of_run(run);
}

void run_free(struct run *run)
{
    if (run->slot)
        slot_release(run->slot, run->weight);
    if (run->children)
        g_array_unref(run->children);
    if (run->stored_children)
        g_array_unref(run->stored_children);
    plugin_call_clear(&run->call);
    record_free(run->record);
    follow_up_drop(&run->follow_up);
    g_free(run->metadata_texts[0]);
    g_free(run->metadata_texts[1]);
    if (run->settings)
        settings_unref(run->settings);
    block_cache_return(&runs, run);
}
