/* A type's `concurrency` and `rate-limit`. */
#include <string.h>

#include "base/clock.h"
#include "task/attempt/run.h"
#include "task/local/internal.h"

/* Metadata entries named rate/N/TYPE hold the type's latest starts, with N going round from 0 to its count.
 */
#define METADATA_PREFIX "rate/"

struct limits {
    int concurrency;
    struct rate_limit rate;
    int permits;    /* tasks in a pool */
    int unstarted;  /* those of them whose start is not in `starts` yet */
    GArray *starts; /* int64_t steady µs, rising; those before `first_start` have left the window */
    unsigned first_start;
    unsigned next_entry;
    struct job_queue held;
    GQueue returning; /* struct permit_request: parents that want their permit back */
    struct timer timer;
    struct stepper granting;
};

struct permit_request {
    struct task *task;
    struct message *granted;
};

static bool has_permit(const struct limits *limits)
{
    return !limits->concurrency || limits->permits < limits->concurrency;
}

static int64_t start_expiry(const struct limits *limits)
{
    /* Records show whole milliseconds, and a window must hold in those too. */
    return g_array_index(limits->starts, int64_t, limits->first_start) + (limits->rate.window_ms + 1) * 1000;
}

static bool has_start(struct limits *limits)
{
    if (!limits->rate.count)
        return true;
    int64_t now = clock_steady_us();
    while (limits->first_start < limits->starts->len && start_expiry(limits) <= now)
        limits->first_start++;
    if (limits->first_start > limits->starts->len / 2) {
        g_array_remove_range(limits->starts, 0, limits->first_start);
        limits->first_start = 0;
    }
    return (int64_t)limits->starts->len - limits->first_start + limits->unstarted < limits->rate.count;
}

static bool grant_next(struct stepper *stepper)
{
    struct limits *limits = CONTAINER_OF(stepper, struct limits, granting);
    if (limits->returning.length && has_permit(limits)) {
        g_autofree struct permit_request *request = g_queue_pop_head(&limits->returning);
        request->task->holds_permit = true;
        limits->permits++;
        request->granted->deliver(request->granted);
        return true;
    }
    if (limits->held.length && has_permit(limits) && has_start(limits)) {
        struct task *task = job_task(job_queue_pop(&limits->held));
        limits_take(task);
        gates_resume(task);
        return true;
    }
    if (limits->held.length && !has_start(limits) && limits->first_start < limits->starts->len)
        timer_start(&limits->timer, start_expiry(limits) - clock_steady_us());
    return false;
}

static void grant_soon(struct limits *limits)
{
    if (limits->held.length || limits->returning.length)
        stepper_start(&limits->granting);
}

static void window_moved(struct timer *timer)
{
    grant_soon(CONTAINER_OF(timer, struct limits, timer));
}

static struct limits *limits_of(struct task_type *type)
{
    if (!type->limits) {
        type->limits = g_new(struct limits, 1);
        *type->limits = (struct limits){type->settings->concurrency, type->settings->rate_limit,
                                        .starts = g_array_new(false, false, sizeof(int64_t)),
                                        .timer.fire = window_moved, .granting.step = grant_next};
    }
    return type->limits;
}

static const struct task_type *changed_type;

static bool holds_changed_permit(struct job *job)
{
    return job_task(job)->class->type == changed_type && job_task(job)->holds_permit;
}

void limits_configure(struct task_type *type)
{
    struct limits *limits = type->limits;
    const struct type_settings *wanted = type->settings;
    if (!limits ||
        (limits->concurrency == wanted->concurrency && limits->rate.count == wanted->rate_limit.count &&
         limits->rate.window_ms == wanted->rate_limit.window_ms))
        return;
    limits->concurrency = wanted->concurrency;
    limits->rate = wanted->rate_limit;

    /* Queued tasks were let in under the old limits. They keep their turn ahead of the held ones. */
    changed_type = type;
    for (const struct task_class *class = type->classes; class && limits->permits; class = class->next)
        if (pool_find(class->executor))
            dispatch_reconsider(pool_find(class->executor), holds_changed_permit);
    for (struct job *job; (job = job_queue_peek(&limits->held));) {
        task_withdraw(job_task(job));
        task_advance_soon(job_task(job));
    }
    grant_soon(limits);
}

void limits_close(struct task_type *type)
{
    if (type->limits)
        timer_stop(&type->limits->timer);
}

bool limits_admit(const struct task *task)
{
    struct limits *limits = limits_of(task->class->type);
    return task->holds_permit ||
           (!limits->held.length && !limits->returning.length && has_permit(limits) && has_start(limits));
}

void limits_hold(struct task *task)
{
    struct limits *limits = limits_of(task->class->type);
    (task->awaited ? job_queue_push_front : job_queue_push)(&limits->held, &task->job);
    if (limits->held.length == 1)
        grant_soon(limits);
}

void limits_unhold(struct task *task)
{
    job_queue_remove(&limits_of(task->class->type)->held, &task->job);
}

void limits_take(struct task *task)
{
    if (task->holds_permit)
        return;
    task->holds_permit = task->holds_start = true;
    limits_of(task->class->type)->permits++;
    limits_of(task->class->type)->unstarted++;
}

static void add_start(struct limits *limits, int64_t steady_us)
{
    if (!limits->rate.count)
        return;
    unsigned at = limits->starts->len;
    while (at > limits->first_start && g_array_index(limits->starts, int64_t, at - 1) > steady_us)
        at--;
    g_array_insert_val(limits->starts, at, steady_us);
    grant_soon(limits);
}

void limits_started(struct run *run)
{
    struct task *task = run->task;
    if (!task->holds_start)
        return;
    task->holds_start = false;
    limits_of(task->class->type)->unstarted--;
    add_start(limits_of(task->class->type), run->started_us);
}

void limits_release(struct task *task)
{
    if (!task->holds_permit)
        return;
    struct limits *limits = limits_of(task->class->type);
    limits->permits--;
    limits->unstarted -= task->holds_start;
    task->holds_permit = task->holds_start = false;
    grant_soon(limits);
}

void limits_regain(struct task *task, struct message *granted)
{
    struct limits *limits = limits_of(task->class->type);
    g_queue_push_tail(&limits->returning,
                      g_memdup2(&(struct permit_request){task, granted}, sizeof(struct permit_request)));
    grant_soon(limits);
}

void limits_cancel_regain(struct task *task, struct message *granted)
{
    GQueue *returning = &limits_of(task->class->type)->returning;
    for (GList *link = returning->head; link; link = link->next) {
        if (((struct permit_request *)link->data)->granted == granted) {
            g_free(link->data);
            g_queue_delete_link(returning, link);
            return;
        }
    }
}

/* The entry's text, and after its NUL the name. NULL if the start need not be stored. */
static char *start_entry(struct task_type *type, int64_t wall_ms, const char **name)
{
    struct limits *limits = limits_of(type);
    /* One that has left the window would only push out one that has not. */
    if (!limits->rate.count || clock_wall_ms() - wall_ms > limits->rate.window_ms)
        return NULL;
    limits->next_entry %= (unsigned)limits->rate.count;
    char *both = g_strdup_printf("%" G_GINT64_FORMAT " " METADATA_PREFIX "%u/%s", wall_ms,
                                 limits->next_entry++, type->name);
    char *gap = strchr(both, ' ');
    *gap = '\0';
    *name = gap + 1;
    return both;
}

char *limits_store_start(struct task_type *type, int64_t wall_ms, struct store_write *write)
{
    const char *name;
    char *text = start_entry(type, wall_ms, &name);
    if (text)
        write_add_metadata(write, name, text);
    return text;
}

static void recall_start(struct task_type *type, int64_t wall_ms)
{
    add_start(limits_of(type), clock_steady_us() - MAX(clock_wall_ms() - wall_ms - 1, 0) * 1000);
}

void limits_recover_start(struct task_type *type, int64_t wall_ms)
{
    const char *name;
    g_autofree char *text = start_entry(type, wall_ms, &name);
    if (text)
        metadata_write(name, text);
    recall_start(type, wall_ms);
}

struct stored_start {
    int64_t wall_ms;
    unsigned number;
    const char *name;
    const char *type;
};

static int compare_starts(const void *a, const void *b)
{
    int64_t first = ((const struct stored_start *)a)->wall_ms,
            second = ((const struct stored_start *)b)->wall_ms;
    return (first > second) - (first < second);
}

void limits_restore(GHashTable *metadata)
{
    g_autoptr(GArray) starts = g_array_new(false, false, sizeof(struct stored_start));
    GHashTableIter each;
    char *name, *text, *slash;
    for (g_hash_table_iter_init(&each, metadata);
         g_hash_table_iter_next(&each, (void **)&name, (void **)&text);) {
        if (!g_str_has_prefix(name, METADATA_PREFIX))
            continue;
        struct stored_start start = {.wall_ms = g_ascii_strtoll(text, NULL, 10), .name = name};
        start.number = g_ascii_strtoull(name + strlen(METADATA_PREFIX), &slash, 10);
        start.type = slash + (*slash == '/');
        g_array_append_val(starts, start);
    }
    g_array_sort(starts, compare_starts);
    for (unsigned i = 0; i < starts->len; i++) {
        const struct stored_start *start = &g_array_index(starts, struct stored_start, i);
        struct task_type *type = task_type_get(start->type);
        if (clock_wall_ms() - start->wall_ms > limits_of(type)->rate.window_ms ||
            !limits_of(type)->rate.count) {
            metadata_write(start->name, NULL);
            continue;
        }
        recall_start(type, start->wall_ms);
        limits_of(type)->next_entry = start->number + 1;
    }
}

struct wait_reason limits_explain(struct task_type *type)
{
    const struct limits *limits = limits_of(type);
    if (!has_permit(limits) || !limits->rate.count)
        return (struct wait_reason){WAIT_CONCURRENCY, .name = type->name, .limit.count = limits->concurrency};
    return (struct wait_reason){WAIT_RATE, .name = type->name, .limit = limits->rate};
}
