#include "task/limits.h"

#include <string.h>

#include "base/clock.h"
#include "base/units.h"
#include "task/gates.h"
#include "task/state.h"

/* Notes named rate/N/TYPE hold the type's latest starts, with N going round from 0 to its count. */
#define NOTE_PREFIX "rate/"

struct returner {
    struct task *task;
    struct message *granted;
};

static bool has_place(const struct limits *limits)
{
    return !limits->concurrency || limits->places < limits->concurrency;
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

static void reopen(struct message *message)
{
    struct limits *limits = CONTAINER_OF(message, struct limits, reopen);
    while (limits->returning.length && has_place(limits)) {
        g_autofree struct returner *returner = g_queue_pop_head(&limits->returning);
        returner->task->holds_place = true;
        limits->places++;
        returner->granted->deliver(returner->granted);
    }
    while (limits->held.length && has_place(limits) && has_start(limits)) {
        struct task *task = CONTAINER_OF(job_queue_pop(&limits->held), struct task, job);
        limits_take(task);
        task_advance(task);
    }
    if (limits->held.length && !has_start(limits) && limits->first_start < limits->starts->len)
        timer_start(&limits->timer, start_expiry(limits) - clock_steady_us());
}

static void reopen_soon(struct limits *limits)
{
    if (limits->held.length || limits->returning.length)
        loop_later(&limits->reopen);
}

static void window_moved(struct timer *timer)
{
    reopen_soon(CONTAINER_OF(timer, struct limits, timer));
}

static const struct kind *changed_kind;

static bool is_of_changed_kind(struct job *job)
{
    return CONTAINER_OF(job, struct task, job)->lane->kind == changed_kind;
}

void limits_configure(struct kind *kind)
{
    struct limits *limits = &kind->limits;
    const struct type_settings *type = kind->type;
    if (!limits->starts) {
        limits->starts = g_array_new(false, false, sizeof(int64_t));
        limits->timer.fire = window_moved;
        limits->reopen.deliver = reopen;
    }
    if (limits->concurrency == type->concurrency && limits->rate.count == type->rate_limit.count &&
        limits->rate.window_ms == type->rate_limit.window_ms)
        return;
    limits->concurrency = type->concurrency;
    limits->rate = type->rate_limit;
    if (!limits->places && !limits->held.length)
        return;

    /* Queued tasks were let in under the old limits. They keep their turn ahead of the held ones. */
    g_autoptr(GPtrArray) held = g_ptr_array_new();
    while (limits->held.length)
        g_ptr_array_add(held, job_queue_pop(&limits->held));
    changed_kind = kind;
    for (unsigned i = 0; i < pools_all()->len; i++)
        gates_reconsider(pools_all()->pdata[i], is_of_changed_kind);
    for (unsigned i = 0; i < held->len; i++)
        job_queue_push(&limits->held, held->pdata[i]);
    reopen_soon(limits);
}

bool limits_admit(const struct task *task)
{
    struct limits *limits = &task->lane->kind->limits;
    return task->holds_place || task_is_claimed(task) ||
           (!limits->held.length && !limits->returning.length && has_place(limits) && has_start(limits));
}

void limits_hold(struct task *task)
{
    struct limits *limits = &task->lane->kind->limits;
    (task->awaited ? job_queue_push_front : job_queue_push)(&limits->held, &task->job);
    if (limits->held.length == 1)
        reopen_soon(limits);
}

void limits_take(struct task *task)
{
    if (task->holds_place || task_is_claimed(task))
        return;
    task->holds_place = task->holds_start = true;
    task->lane->kind->limits.places++;
    task->lane->kind->limits.unstarted++;
}

static void add_start(struct limits *limits, int64_t steady_us)
{
    if (!limits->rate.count)
        return;
    unsigned at = limits->starts->len;
    while (at > limits->first_start && g_array_index(limits->starts, int64_t, at - 1) > steady_us)
        at--;
    g_array_insert_val(limits->starts, at, steady_us);
    reopen_soon(limits);
}

void limits_started(struct task *task, int64_t steady_us)
{
    if (!task->holds_start)
        return;
    task->holds_start = false;
    task->lane->kind->limits.unstarted--;
    add_start(&task->lane->kind->limits, steady_us);
}

void limits_release(struct task *task)
{
    if (!task->holds_place)
        return;
    struct limits *limits = &task->lane->kind->limits;
    limits->places--;
    limits->unstarted -= task->holds_start;
    task->holds_place = task->holds_start = false;
    reopen_soon(limits);
}

void limits_regain(struct task *task, struct message *granted)
{
    struct limits *limits = &task->lane->kind->limits;
    g_queue_push_tail(&limits->returning,
                      g_memdup2(&(struct returner){task, granted}, sizeof(struct returner)));
    reopen_soon(limits);
}

void limits_stop_regaining(struct task *task, struct message *granted)
{
    GQueue *returning = &task->lane->kind->limits.returning;
    for (GList *link = returning->head; link; link = link->next) {
        if (((struct returner *)link->data)->granted == granted) {
            g_free(link->data);
            g_queue_delete_link(returning, link);
            return;
        }
    }
}

/* The note's text, and after its NUL the name. NULL if the start need not be stored. */
static char *start_note(struct kind *kind, int64_t wall_ms, const char **name)
{
    struct limits *limits = &kind->limits;
    /* One that has left the window would only push out one that has not. */
    if (!limits->rate.count || engine.shared || clock_wall_ms() - wall_ms > limits->rate.window_ms)
        return NULL;
    limits->next_note %= (unsigned)limits->rate.count;
    char *both = g_strdup_printf("%" G_GINT64_FORMAT " " NOTE_PREFIX "%u/%s", wall_ms, limits->next_note++,
                                 kind->name);
    char *gap = strchr(both, ' ');
    *gap = '\0';
    *name = gap + 1;
    return both;
}

char *limits_note_start(struct kind *kind, int64_t wall_ms, struct store_write *write)
{
    const char *name;
    char *text = start_note(kind, wall_ms, &name);
    if (text)
        *write_add(write, CHANGE_NOTE) = (struct change){CHANGE_NOTE, .name = name, .text = text};
    return text;
}

static void recall_start(struct kind *kind, int64_t wall_ms)
{
    add_start(&kind->limits, clock_steady_us() - MAX(clock_wall_ms() - wall_ms - 1, 0) * 1000);
}

void limits_recover_start(struct kind *kind, int64_t wall_ms)
{
    const char *name;
    g_autofree char *text = start_note(kind, wall_ms, &name);
    if (text)
        note_write(name, text);
    recall_start(kind, wall_ms);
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

void limits_restore(GHashTable *notes)
{
    g_autoptr(GArray) starts = g_array_new(false, false, sizeof(struct stored_start));
    GHashTableIter each;
    char *name, *text, *slash;
    for (g_hash_table_iter_init(&each, notes);
         g_hash_table_iter_next(&each, (void **)&name, (void **)&text);) {
        if (!g_str_has_prefix(name, NOTE_PREFIX))
            continue;
        struct stored_start start = {.wall_ms = g_ascii_strtoll(text, NULL, 10), .name = name};
        start.number = g_ascii_strtoull(name + strlen(NOTE_PREFIX), &slash, 10);
        start.type = slash + (*slash == '/');
        g_array_append_val(starts, start);
    }
    g_array_sort(starts, compare_starts);
    for (unsigned i = 0; i < starts->len; i++) {
        const struct stored_start *start = &g_array_index(starts, struct stored_start, i);
        struct kind *kind = kind_get(start->type);
        if (clock_wall_ms() - start->wall_ms > kind->limits.rate.window_ms || !kind->limits.rate.count) {
            note_write(start->name, NULL);
            continue;
        }
        recall_start(kind, start->wall_ms);
        kind->limits.next_note = start->number + 1;
    }
}

char *limits_describe(const struct kind *kind)
{
    const struct limits *limits = &kind->limits;
    if (!has_place(limits) || !limits->rate.count)
        return g_strdup_printf("type %s is at its concurrency limit of %d", kind->name, limits->concurrency);
    g_autofree char *window = duration_format(limits->rate.window_ms);
    return g_strdup_printf("type %s is at its rate limit of %d in %s", kind->name, limits->rate.count,
                           window);
}
