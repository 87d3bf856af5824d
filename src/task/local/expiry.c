/* `expires`: one timer for all tasks that must start by some time. */
#include "base/clock.h"
#include "base/sorted_set.h"
#include "task/local/internal.h"

#define EXPIRED_PER_TURN 1000
/* In place of the instant, once the timer has taken the task out of `expiring`. */
#define PASSED (-1)

static int64_t *expiry_of(const struct task *task)
{
    return task_part(task, TASK_EXPIRY);
}

static int compare_expiries(const void *a, const void *b)
{
    const struct task *first = a, *second = b;
    return COMPARE(*expiry_of(first), *expiry_of(second)) ?: COMPARE(first->id, second->id);
}

static struct sorted_set expiring = {.compare = compare_expiries};

/* A task that cannot be withdrawn has started, or meets `expiry_has_passed` at its next step. */
static void expire(struct timer *timer)
{
    int64_t now = clock_wall_ms();
    struct task *task;
    for (int n = 0; (task = sorted_set_first(&expiring)) && *expiry_of(task) <= now && n < EXPIRED_PER_TURN;
         n++) {
        sorted_set_remove(&expiring, task);
        *expiry_of(task) = PASSED;
        if (!task->started && task_withdraw(task))
            gates_advance(task);
    }
    if (task)
        timer_start_at(timer, *expiry_of(task));
}

static struct timer timer = {.fire = expire};

void expiry_watch(struct task *task, int64_t wall_ms)
{
    *expiry_of(task) = wall_ms;
    sorted_set_add(&expiring, task);
    if (sorted_set_first(&expiring) == task)
        timer_start_at(&timer, wall_ms);
}

void expiry_forget(struct task *task)
{
    int64_t *expiry = expiry_of(task);
    if (expiry && *expiry > 0)
        sorted_set_remove(&expiring, task);
    if (expiry)
        *expiry = 0;
}

bool expiry_has_passed(const struct task *task)
{
    const int64_t *expiry = expiry_of(task);
    return expiry && *expiry && !task->started && *expiry <= clock_wall_ms();
}

void expiry_close(void)
{
    timer_stop(&timer);
}
