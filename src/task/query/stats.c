#include "task/query/stats.h"

#include <string.h>

#include "base/clock.h"
#include "base/id.h"
#include "task/attempt/run.h"
#include "task/core/dispatch.h"
#include "task/core/memory.h"

static void add_counts(struct engine_stats *stats, bool durable)
{
    for (enum stage stage = STAGE_MOVING; stage < STAGE_FINAL; stage++) {
        enum task_state state = stage == STAGE_TIME   ? STATE_SCHEDULED
                                : stage >= STAGE_POOL ? STATE_RUNNING
                                                      : STATE_WAITING;
        stats->unfinished[state] += table_count(durable, stage);
    }
    for (unsigned i = 0; i < pools_all()->len; i++) {
        const struct pool *pool = pools_all()->pdata[i];
        if (pool->settings.durable != durable)
            continue;
        struct executor_stats counts;
        executor_read_stats(pool->executor, &counts);
        stats->unfinished[STATE_QUEUED] += counts.queued;
        stats->unfinished[STATE_WAITING] += counts.deferred;
        stats->unfinished[STATE_RUNNING] -=
            MIN((uint64_t)(counts.queued + counts.deferred), stats->unfinished[STATE_RUNNING]);
    }
}

void engine_read_stats(struct engine_stats *stats)
{
    *stats = (struct engine_stats){.memory_bytes = memory_in_use()};
    const struct task *oldest = table_oldest_unfinished();
    if (oldest)
        stats->oldest_age_ms = MAX(clock_wall_ms() - id_instant(oldest->id), 0);
    add_counts(stats, false);
    if (engine.durable_queue->add_stats)
        engine.durable_queue->add_stats(stats);
    else
        add_counts(stats, true);
}

static void add_class(GArray *backlog, const struct task_class *class, bool durable)
{
    static const enum hold holds[STAGE_COUNT] = {
        [STAGE_PARENTS] = HOLD_PARENTS, [STAGE_SUSPENDED] = HOLD_SUSPENDED, [STAGE_TIME] = HOLD_TIME,
        [STAGE_KEY] = HOLD_KEY,         [STAGE_HANDLER] = HOLD_HANDLER,     [STAGE_LIMIT] = HOLD_LIMIT,
        [STAGE_POOL] = HOLD_NONE,       [STAGE_STORING] = HOLD_NONE};
    for (enum stage stage = STAGE_MOVING; stage < STAGE_FINAL; stage++) {
        struct backlog_part part = {class->type->name, class->executor, holds[stage],
                                    class->in_stage[durable][stage]};
        if (part.tasks)
            g_array_append_val(backlog, part);
    }
}

GArray *engine_read_backlog(void)
{
    GArray *backlog = g_array_new(false, false, sizeof(struct backlog_part));
    QUEUE_CALL(engine.durable_queue, add_backlog, backlog);
    for (unsigned i = 0; i < task_types_all()->len; i++) {
        const struct task_type *type = task_types_all()->pdata[i];
        for (const struct task_class *class = type->classes; class; class = class->next) {
            add_class(backlog, class, false);
            if (!engine.durable_queue->add_backlog)
                add_class(backlog, class, true);
        }
    }
    return backlog;
}

void engine_each_type(void (*visit)(const struct type_stats *, void *context), void *context)
{
    for (unsigned i = 0; i < task_types_all()->len; i++) {
        const struct task_type *type = task_types_all()->pdata[i];
        struct type_stats stats = {type->name, task_type_executor(type), type->known,
                                   .stranded = task_type_stranded(type)};
        memcpy(stats.ended, type->ended, sizeof stats.ended);
        if (type->known || type->classes || stats.stranded)
            visit(&stats, context);
    }
}

struct thread_visit {
    void (*visit)(const struct thread_status *, void *context);
    void *context;
    const struct pool *pool;
    bool times_out;
};

static void visit_worker(const struct worker *worker, struct job *job, void *context)
{
    const struct thread_visit *each = context;
    struct thread_status status = {worker->name, worker->serial, each->pool->name,
                                   .times_out = each->times_out};
    struct task *task = job ? job_task(job) : NULL;
    const struct run *run = task ? task_started_run(task) : NULL;
    if (run) {
        status.task = task->id;
        status.type = run->call.type;
        status.handler = run->call.handler;
        status.plugin = run->call.plugin;
        status.running_ms = (clock_steady_us() - run->started_us) / 1000;
        status.awaiting = run->awaiting;
    }
    each->visit(&status, each->context);
}

void engine_each_thread(void (*visit)(const struct thread_status *, void *context), void *context)
{
    for (unsigned i = 0; i < pools_all()->len; i++) {
        const struct pool *pool = pools_all()->pdata[i];
        struct executor_stats stats;
        executor_read_stats(pool->executor, &stats);
        bool times_out =
            pool->settings.options.core_timeout || stats.pool_size > pool->settings.options.core_size;
        executor_each_worker(pool->executor, visit_worker,
                             &(struct thread_visit){visit, context, pool, times_out});
    }
}
