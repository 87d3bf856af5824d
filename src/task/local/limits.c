/* `concurrency` and `rate-limit`, for a type and for each of its groups. A task passes its group's first. */
#include <string.h>

#include "base/clock.h"
#include "task/attempt/run.h"
#include "task/core/group.h"
#include "task/local/internal.h"

/*
 * Metadata entries named rate/N/TYPE hold the type's latest starts, with N going round from 0 to its count.
 * For a group, a newline and its name follow.
 */
#define METADATA_PREFIX "rate/"

/* Bits, as in a task's `permits` and `starts`. */
enum scope { PER_TYPE = 1, PER_GROUP = 2 };

struct rules {
    int concurrency;
    struct rate_limit rate;
};

/* A group has one only while its type has per-group limits, and it has permits, held tasks or recent starts.
 */
struct limits {
    const struct rules *rules;
    struct task_type *type;
    struct group *group; /* NULL for the type's own */
    int permits;         /* tasks that have passed it */
    int unstarted;       /* those of them whose start is not in `starts` yet */
    GArray *starts; /* int64_t steady µs, rising, or NULL; those before `first_start` have left the window */
    unsigned first_start;
    unsigned next_entry;
    unsigned entries; /* of metadata; no N is as large */
    bool resuming_has_turn;
    struct fair_queue held;
    struct fair_queue resuming; /* held tasks that the rate does not apply to */
    GQueue returning;           /* struct permit_request: parents that want their permit back */
    struct timer timer;
    GList in_type;
    GList in_granting; /* its data is set while it is there */
};

struct type_limits {
    struct limits own;
    struct rules rules, group_rules;
    GQueue groups;           /* struct limits */
    struct group *ungrouped; /* NULL until it is needed */
};

struct permit_request {
    struct task *task;
    struct message *granted;
};

static GQueue granting; /* struct limits that may have something to grant, or be idle */

static bool grant_next(struct stepper *stepper);

static bool has_waiters(const struct limits *limits)
{
    return limits->held.length || limits->resuming.length || limits->returning.length;
}

static void grant_soon(struct limits *limits)
{
    static struct stepper stepper = {.step = grant_next};
    if (limits->in_granting.data || !(has_waiters(limits) || (limits->group && !limits->permits)))
        return;
    limits->in_granting.data = limits;
    g_queue_push_tail_link(&granting, &limits->in_granting);
    stepper_start(&stepper);
}

static void window_moved(struct timer *timer)
{
    grant_soon(CONTAINER_OF(timer, struct limits, timer));
}

static void read_rules(struct type_limits *all, const struct type_settings *settings)
{
    all->rules = (struct rules){settings->concurrency, settings->rate_limit};
    all->group_rules = (struct rules){settings->group_concurrency, settings->group_rate_limit};
}

static struct type_limits *limits_of(struct task_type *type)
{
    if (!type->limits) {
        type->limits = g_new0(struct type_limits, 1);
        type->limits->own = (struct limits){&type->limits->rules, type, .held.grouping = &task_grouping,
                                            .resuming.grouping = &task_grouping, .timer.fire = window_moved};
        read_rules(type->limits, type->settings);
    }
    return type->limits;
}

static bool limits_each_group(const struct type_limits *all)
{
    return all->group_rules.concurrency || all->group_rules.rate.count;
}

static struct group *group_of(const struct task *task)
{
    struct type_limits *all = limits_of(task->class->type);
    if (!task_group(task) && !all->ungrouped) {
        all->ungrouped = group_get(task->class->type, "");
        all->ungrouped->tasks++;
    }
    return task_group(task) ?: all->ungrouped;
}

static struct limits *limits_of_group(struct group *group)
{
    struct type_limits *all = limits_of(group->type);
    if (!group->limits) {
        struct limits *limits = group->limits = g_new(struct limits, 1);
        *limits = (struct limits){&all->group_rules, group->type, group, .timer.fire = window_moved,
                                  .in_type.data = limits};
        g_queue_push_tail_link(&all->groups, &limits->in_type);
        grant_soon(limits);
    }
    return group->limits;
}

static struct limits *limits_in(enum scope scope, const struct task *task)
{
    return scope == PER_TYPE ? &limits_of(task->class->type)->own : limits_of_group(group_of(task));
}

static enum scope scope_of(const struct limits *limits)
{
    return limits->group ? PER_GROUP : PER_TYPE;
}

static bool lacks_group_permit(const struct task *task)
{
    return limits_each_group(limits_of(task->class->type)) && !(task->permits & PER_GROUP);
}

/* Those that it has to pass next, and where it is held meanwhile. */
static struct limits *next_limits(const struct task *task)
{
    return limits_in(lacks_group_permit(task) ? PER_GROUP : PER_TYPE, task);
}

static bool has_permit(const struct limits *limits)
{
    return !limits->rules->concurrency || limits->permits < limits->rules->concurrency;
}

/* Records show whole milliseconds, and a window must hold in those too. */
static int64_t start_expiry(const struct limits *limits, unsigned index)
{
    return g_array_index(limits->starts, int64_t, index) + (limits->rules->rate.window_ms + 1) * 1000;
}

static int64_t recent_starts(struct limits *limits)
{
    if (!limits->starts)
        return 0;
    int64_t now = clock_steady_us();
    while (limits->first_start < limits->starts->len && start_expiry(limits, limits->first_start) <= now)
        limits->first_start++;
    if (limits->first_start > limits->starts->len / 2) {
        g_array_remove_range(limits->starts, 0, limits->first_start);
        limits->first_start = 0;
    }
    return limits->starts->len - limits->first_start;
}

static bool has_start(struct limits *limits)
{
    return !limits->rules->rate.count ||
           recent_starts(limits) + limits->unstarted < limits->rules->rate.count;
}

static void take(struct limits *limits, struct task *task, bool with_start)
{
    task->permits |= scope_of(limits);
    task->starts |= with_start ? scope_of(limits) : 0;
    limits->permits++;
    limits->unstarted += with_start;
}

static void give_back(enum scope scope, struct task *task)
{
    struct limits *limits = limits_in(scope, task);
    limits->permits--;
    limits->unstarted -= (task->starts & scope) != 0;
    task->permits &= ~scope;
    task->starts &= ~scope;
    grant_soon(limits);
}

static char *entry_name(const struct limits *limits, unsigned number)
{
    return g_strdup_printf(METADATA_PREFIX "%u/%s%s%s", number, limits->type->name, limits->group ? "\n" : "",
                           limits->group ? limits->group->name : "");
}

static void group_limits_free(struct limits *limits)
{
    for (unsigned number = 0; number < limits->entries && !engine.stopped; number++) {
        g_autofree char *name = entry_name(limits, number);
        metadata_write(name, NULL);
    }
    timer_stop(&limits->timer);
    g_queue_unlink(&limits->type->limits->groups, &limits->in_type);
    g_clear_pointer(&limits->starts, g_array_unref);
    fair_queue_clear(&limits->held);
    fair_queue_clear(&limits->resuming);
    limits->group->limits = NULL;
    group_release(limits->group);
    g_free(limits);
}

static void await_permit(struct permit_request *request)
{
    struct limits *limits = next_limits(request->task);
    g_queue_push_tail(&limits->returning, request);
    grant_soon(limits);
}

static void grant_returning(struct limits *limits)
{
    struct permit_request *request = g_queue_pop_head(&limits->returning);
    take(limits, request->task, false);
    if (limits->group) {
        await_permit(request);
        return;
    }
    request->granted->deliver(request->granted);
    g_free(request);
}

/* NULL if no held task may pass now. */
static struct fair_queue *next_queue(struct limits *limits)
{
    bool may_start = limits->held.length && has_start(limits);
    if (may_start && limits->resuming.length)
        may_start = (limits->resuming_has_turn = !limits->resuming_has_turn);
    return may_start ? &limits->held : limits->resuming.length ? &limits->resuming : NULL;
}

static bool grant_next(UNUSED struct stepper *stepper)
{
    if (!granting.length)
        return false;
    struct limits *limits = g_steal_pointer(&g_queue_pop_head_link(&granting)->data);
    struct fair_queue *queue;
    if (limits->returning.length && has_permit(limits)) {
        grant_returning(limits);
        grant_soon(limits);
    } else if (has_permit(limits) && (queue = next_queue(limits))) {
        struct task *task = job_task(fair_queue_pop(queue));
        take(limits, task, !task->resumes);
        gates_resume(task);
        grant_soon(limits);
    } else if (limits->held.length) {
        if (has_permit(limits) && limits->starts && limits->first_start < limits->starts->len)
            timer_start(&limits->timer, start_expiry(limits, limits->first_start) - clock_steady_us());
    } else if (limits->group && !limits->permits && !has_waiters(limits)) {
        if (recent_starts(limits))
            timer_start(&limits->timer, start_expiry(limits, limits->starts->len - 1) - clock_steady_us());
        else
            group_limits_free(limits);
    }
    return true;
}

static bool rules_equal(const struct rules *a, const struct rules *b)
{
    return a->concurrency == b->concurrency && a->rate.count == b->rate.count &&
           a->rate.window_ms == b->rate.window_ms;
}

static const struct task_type *changed_type;

static bool holds_changed_permit(struct job *job)
{
    return job_task(job)->class->type == changed_type && job_task(job)->permits & PER_TYPE;
}

static void reconsider_held(struct limits *limits)
{
    for (struct job *job; (job = fair_queue_pop(&limits->resuming) ?: fair_queue_pop(&limits->held));) {
        limits_release(job_task(job));
        task_transition(job_task(job), STAGE_MOVING);
        task_advance_soon(job_task(job));
    }
    grant_soon(limits);
}

void limits_configure(struct task_type *type)
{
    struct type_limits *all = type->limits;
    if (!all)
        return;
    const struct rules rules = all->rules, group_rules = all->group_rules;
    read_rules(all, type->settings);
    if (rules_equal(&rules, &all->rules) && rules_equal(&group_rules, &all->group_rules))
        return;

    /* Queued tasks were let in under the old limits. They keep their turn ahead of the held ones. */
    changed_type = type;
    for (const struct task_class *class = type->classes; class && all->own.permits; class = class->next)
        if (pool_find(class->executor))
            dispatch_reconsider(pool_find(class->executor), holds_changed_permit);
    reconsider_held(&all->own);
    for (const GList *link = all->groups.head; link; link = link->next)
        reconsider_held(link->data);

    g_autoptr(GPtrArray) taken = limits_each_group(all) ? dispatch_taken_tasks() : NULL;
    for (unsigned i = 0; taken && i < taken->len; i++) {
        struct task *task = taken->pdata[i];
        if (holds_changed_permit(&task->job) && lacks_group_permit(task))
            take(limits_in(PER_GROUP, task), task, false);
    }
}

void limits_close(struct task_type *type)
{
    if (!type->limits)
        return;
    timer_stop(&type->limits->own.timer);
    for (const GList *link = type->limits->groups.head; link; link = link->next)
        timer_stop(&((struct limits *)link->data)->timer);
}

static struct fair_queue *queue_for_task(struct limits *limits, const struct task *task)
{
    return task->resumes && limits->rules->rate.count ? &limits->resuming : &limits->held;
}

/* Takes NULL, for a group that nothing limits yet. */
static bool admits(struct limits *limits, const struct task *task)
{
    return !limits || (!queue_for_task(limits, task)->length && !limits->returning.length &&
                       has_permit(limits) && (task->resumes || has_start(limits)));
}

bool limits_admit(const struct task *task)
{
    return task->permits & PER_TYPE || ((!lacks_group_permit(task) || admits(group_of(task)->limits, task)) &&
                                        admits(limits_in(PER_TYPE, task), task));
}

void limits_hold(struct task *task)
{
    if (lacks_group_permit(task) && admits(group_of(task)->limits, task))
        take(limits_in(PER_GROUP, task), task, !task->resumes);
    struct limits *limits = next_limits(task);
    struct fair_queue *queue = queue_for_task(limits, task);
    (task->awaited ? fair_queue_push_front : fair_queue_push)(queue, &task->job);
    if (queue->length == 1)
        grant_soon(limits);
}

void limits_unhold(struct task *task)
{
    struct limits *limits = next_limits(task);
    fair_queue_remove(queue_for_task(limits, task), &task->job);
    if (!has_waiters(limits))
        grant_soon(limits);
    limits_release(task);
}

void limits_take(struct task *task)
{
    if (task->permits & PER_TYPE)
        return;
    if (lacks_group_permit(task))
        take(limits_in(PER_GROUP, task), task, !task->resumes);
    take(limits_in(PER_TYPE, task), task, !task->resumes);
}

static void add_start(struct limits *limits, int64_t steady_us)
{
    if (!limits->rules->rate.count)
        return;
    limits->starts = limits->starts ?: g_array_new(false, false, sizeof(int64_t));
    unsigned at = limits->starts->len;
    while (at > limits->first_start && g_array_index(limits->starts, int64_t, at - 1) > steady_us)
        at--;
    g_array_insert_val(limits->starts, at, steady_us);
    grant_soon(limits);
}

void limits_started(struct run *run)
{
    struct task *task = run->task;
    task->started = true;
    for (enum scope scope = PER_TYPE; task->starts; scope++) {
        if (!(task->starts & scope))
            continue;
        task->starts &= ~scope;
        limits_in(scope, task)->unstarted--;
        add_start(limits_in(scope, task), run->started_us);
    }
}

void limits_release(struct task *task)
{
    if (task->permits & PER_TYPE)
        give_back(PER_TYPE, task);
    if (task->permits & PER_GROUP)
        give_back(PER_GROUP, task);
}

void limits_regain(struct task *task, struct message *granted)
{
    await_permit(g_memdup2(&(struct permit_request){task, granted}, sizeof(struct permit_request)));
}

static void drop_request(struct limits *limits, const struct message *granted)
{
    for (GList *link = limits ? limits->returning.head : NULL; link; link = link->next) {
        if (((struct permit_request *)link->data)->granted == granted) {
            g_free(link->data);
            g_queue_delete_link(&limits->returning, link);
            grant_soon(limits);
            return;
        }
    }
}

void limits_cancel_regain(struct task *task, struct message *granted)
{
    drop_request(limits_in(PER_TYPE, task), granted);
    drop_request(group_of(task)->limits, granted);
}

/* The entry's text, and after its NUL the name. NULL if the start need not be stored. */
static char *start_entry(struct limits *limits, int64_t wall_ms, const char **name)
{
    const struct rate_limit *rate = &limits->rules->rate;
    /* A start that has left the window would only overwrite the entry of one that has not. */
    if (!rate->count || clock_wall_ms() - wall_ms > rate->window_ms)
        return NULL;
    limits->next_entry %= (unsigned)rate->count;
    g_autofree char *own_name = entry_name(limits, limits->next_entry++);
    limits->entries = MAX(limits->entries, limits->next_entry);
    char *both = g_strdup_printf("%" G_GINT64_FORMAT " %s", wall_ms, own_name);
    char *gap = strchr(both, ' ');
    *gap = '\0';
    *name = gap + 1;
    return both;
}

static void store_start_soon(struct limits *limits, int64_t wall_ms)
{
    const char *name;
    g_autofree char *text = start_entry(limits, wall_ms, &name);
    if (text)
        metadata_write(name, text);
}

char *limits_store_start(const struct task *task, int64_t wall_ms, struct store_write *write)
{
    /* Writes keep their order, so this one is stored no later than `write`. */
    if (limits_of(task->class->type)->group_rules.rate.count)
        store_start_soon(limits_in(PER_GROUP, task), wall_ms);
    const char *name;
    char *text = start_entry(limits_in(PER_TYPE, task), wall_ms, &name);
    if (text)
        write_add_metadata(write, name, text);
    return text;
}

static void recall_start(struct limits *limits, int64_t wall_ms)
{
    add_start(limits, clock_steady_us() - MAX(clock_wall_ms() - wall_ms - 1, 0) * 1000);
}

static void recover_start(struct limits *limits, int64_t wall_ms)
{
    store_start_soon(limits, wall_ms);
    recall_start(limits, wall_ms);
}

void limits_recover_start(struct task_type *type, const char *group, int64_t wall_ms)
{
    recover_start(&limits_of(type)->own, wall_ms);
    if (limits_of(type)->group_rules.rate.count)
        recover_start(limits_of_group(group_get(type, group ?: "")), wall_ms);
}

struct stored_start {
    int64_t wall_ms;
    unsigned number;
    const char *name;
    const char *subject; /* the name's end, from the type on */
};

static int compare_starts(const void *a, const void *b)
{
    return COMPARE(((const struct stored_start *)a)->wall_ms, ((const struct stored_start *)b)->wall_ms);
}

static void restore_start(const struct stored_start *start)
{
    const char *end = strchrnul(start->subject, '\n');
    g_autofree char *type_name = g_strndup(start->subject, (size_t)(end - start->subject));
    struct task_type *type = task_type_get(g_intern_string(type_name));
    struct type_limits *all = limits_of(type);
    const struct rate_limit *rate = *end ? &all->group_rules.rate : &all->rules.rate;
    if (!rate->count || clock_wall_ms() - start->wall_ms > rate->window_ms) {
        metadata_write(start->name, NULL);
        return;
    }
    struct limits *limits = *end ? limits_of_group(group_get(type, end + 1)) : &all->own;
    recall_start(limits, start->wall_ms);
    limits->next_entry = start->number + 1;
    limits->entries = MAX(limits->entries, limits->next_entry);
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
        start.subject = slash + (*slash == '/');
        g_array_append_val(starts, start);
    }
    g_array_sort(starts, compare_starts);
    for (unsigned i = 0; i < starts->len; i++)
        restore_start(&g_array_index(starts, struct stored_start, i));
}

struct wait_reason limits_explain(const struct task *task)
{
    const struct limits *limits = next_limits(task);
    const struct rules *rules = limits->rules;
    if (!has_permit(limits) || !rules->rate.count)
        return (struct wait_reason){limits->group ? WAIT_GROUP_CONCURRENCY : WAIT_CONCURRENCY,
                                    .name = limits->type->name, .limit.count = rules->concurrency};
    return (struct wait_reason){limits->group ? WAIT_GROUP_RATE : WAIT_RATE, .name = limits->type->name,
                                .limit = rules->rate};
}
