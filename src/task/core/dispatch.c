#include "task/core/dispatch.h"

#include "base/clock.h"
#include "base/log.h"

#define LOGGER "taskd.task"

struct pool *task_find_pool(struct task *task)
{
    struct task_class *class = task->class;
    struct pool *pool = task_pool(task);
    if (pool && !pool->retired)
        return pool;
    pool = pool_find(class->type->settings->executor);
    if (class->tasks == 1)
        log_warn("executor %s is gone, so its tasks of type %s moved to %s", class->executor,
                 class->type->name, pool->name);
    class->tasks--;
    class->in_stage[task->durable][task->stage]--;
    task->class = task_class_get(class->type, pool->name, class->owner);
    task->class->tasks++;
    task->class->in_stage[task->durable][task->stage]++;
    return pool;
}

bool task_has_running_parent(const struct task *task)
{
    struct task *parent = task->record && task->record->depth ? table_find(task->record->parent) : NULL;
    return task->awaited || (parent && parent->stage == STAGE_POOL && atomic_load(&parent->run));
}

bool task_is_shut_out(const struct task *task, const struct pool *pool)
{
    if (!engine.winding_down)
        return false;
    bool has_own_period = task->class->type->settings->has_own_period;
    if (!engine.stopping)
        return has_own_period && !task_has_running_parent(task);
    bool drains = !task->durable || (pool->settings.await_termination && !task->came_late);
    return pool->expired || pool->paused || (!task->awaited && (has_own_period || !drains));
}

void task_enter_pool(struct task *task)
{
    struct pool *pool = task_pool(task);
    task_transition(task, STAGE_POOL);
    task->due = DUE_NOW;
    task->stalled = false;
    if (!task->has_waited)
        task->time = clock_steady_us();
    else if (task_is_current(task))
        pool->returns++;
    task->has_waited = false;
    task->job.evictable = false;
    pool_notice_arrival(pool);
    INVARIANT(executor_enqueue(pool->executor, &task->job));
    if (task->awaited)
        executor_expedite(pool->executor, &task->job);
}

static void leave_pool(struct task *task)
{
    QUEUE_CALL(task_queue(task), release_permit, task);
    task_transition(task, STAGE_MOVING);
}

bool task_withdraw(struct task *task)
{
    if (task->stage >= STAGE_PARENTS && task->stage <= STAGE_PARKED) {
        task_queue(task)->leave_gate(task);
        task_transition(task, STAGE_MOVING);
        return true;
    }
    if (task->stage != STAGE_POOL || atomic_load(&task->run) ||
        !executor_remove(task_pool(task)->executor, &task->job))
        return false;
    leave_pool(task);
    return true;
}

static struct job_queue moving;

static bool advance_next(UNUSED struct stepper *stepper)
{
    struct job *job = job_queue_pop(&moving);
    if (job)
        task_queue(job_task(job))->advance(job_task(job));
    return job;
}

void task_advance_soon(struct task *task)
{
    static struct stepper stepper = {.step = advance_next};
    job_queue_push(&moving, &task->job);
    stepper_start(&stepper);
}

void task_wake(uint64_t id)
{
    struct task *task = table_find(id);
    if (task && task->stage == STAGE_SUSPENDED && task_withdraw(task)) {
        task->due = DUE_NOW;
        task_advance_soon(task);
    }
}

static void add_taken(UNUSED const struct worker *worker, struct job *job, void *tasks)
{
    if (job)
        g_ptr_array_add(tasks, job_task(job));
}

GPtrArray *dispatch_taken_tasks(void)
{
    GPtrArray *tasks = g_ptr_array_new();
    for (unsigned i = 0; i < pools_all()->len; i++)
        executor_each_worker(((struct pool *)pools_all()->pdata[i])->executor, add_taken, tasks);
    return tasks;
}

void dispatch_reconsider(struct pool *pool, bool (*wanted)(struct job *))
{
    g_autoptr(GPtrArray) jobs = executor_remove_if(pool->executor, wanted);
    for (unsigned i = 0; i < jobs->len; i++) {
        job_task(jobs->pdata[i])->has_waited = true;
        leave_pool(job_task(jobs->pdata[i]));
        task_advance_soon(job_task(jobs->pdata[i]));
    }
}
