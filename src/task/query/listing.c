/*
 * A page of tasks, merged from the table and the store. The table is searched first, in slices that do not
 * hold up the loop; a task that ends meanwhile is then in the store's answer, so none is missed.
 */
#include "task/core/dispatch.h"
#include "task/query/batch.h"
#include "task/query/lookup.h"
#include "task/service/service.h"

#define VISITS_PER_TURN 20000

struct listing {
    struct task_request *request;
    struct task_filter filter;
    size_t wanted; /* one more than the page, to know whether another follows */

    bool in_finished; /* which part of the table is being searched */
    uint64_t position;
    size_t found;
    unsigned visits_left;
    GPtrArray *records; /* of memory-only tasks, then all */
    GArray *durable_ids;

    GError *error;
    struct message proceed;
    struct async_work async;
};

static struct record *copy_view(struct task *task, const struct record *record)
{
    struct task_view view;
    task_view_open(&view, task, record, 0);
    struct record *copy = record_copy(&view.record);
    task_view_close(&view);
    return copy;
}

static bool class_matches(const struct task_class *class, const struct task_filter *filter)
{
    return (!filter->type || filter->type == class->type->name) &&
           (!filter->executor || filter->executor == class->executor) &&
           (!filter->owner || filter->owner == class->owner);
}

static bool matches(struct task *task, const struct task_filter *filter)
{
    return task_is_current(task) && class_matches(task->class, filter) &&
           (!filter->batch || filter->batch == batch_of(task)) && filter->states & 1U << task_state(task);
}

static bool visit(void *item, void *context)
{
    struct task *task = item;
    struct listing *listing = context;
    if (task->id < listing->filter.batch)
        return false;
    listing->position = task->id;
    if (matches(task, &listing->filter)) {
        listing->found++;
        if (task->durable)
            g_array_append_val(listing->durable_ids, task->id);
        else
            g_ptr_array_add(listing->records, copy_view(task, task_view_record_of(task)));
    }
    return listing->found < listing->wanted && --listing->visits_left;
}

static void read_store(struct async_work *async)
{
    struct listing *listing = CONTAINER_OF(async, struct listing, async);
    GPtrArray *more = store_get_many(engine.store, (const uint64_t *)(void *)listing->durable_ids->data,
                                     listing->durable_ids->len, &listing->error);
    if (more)
        g_ptr_array_extend_and_steal(listing->records, more);
    if (more && listing->filter.states & engine.durable_queue->stored_states &&
        (more = store_list(engine.store, &listing->filter, listing->wanted, &listing->error)))
        g_ptr_array_extend_and_steal(listing->records, more);
}

static const struct record *record_at(const GPtrArray *records, unsigned index)
{
    return records->pdata[index];
}

/* Newest first; of two readings of one task, the final one first. */
static int compare_records(const void *a, const void *b)
{
    const struct record *first = *(struct record *const *)a, *second = *(struct record *const *)b;
    if (first->id != second->id)
        return first->id > second->id ? -1 : 1;
    return (int)second->state - (int)first->state;
}

static void answer_page(struct listing *listing)
{
    g_autoptr(GPtrArray) page = record_array_new();
    struct task_reply reply = {.records = page};
    size_t seen = 0;
    g_ptr_array_sort(listing->records, compare_records);
    for (unsigned i = 0; i < listing->records->len; i++) {
        const struct record *record = record_at(listing->records, i);
        if (i && record->id == record_at(listing->records, i - 1)->id)
            continue;
        if (++seen == listing->wanted) {
            reply.next = record_at(listing->records, i - 1)->id;
            break;
        }
        struct task *task = table_find_current(record->id);
        struct record *current = task && task->durable ? copy_view(task, task_view_record_of(task) ?: record)
                                                       : record_copy(record);
        if (listing->filter.states & 1U << current->state)
            g_ptr_array_add(page, current);
        else
            record_free(current);
    }
    task_request_reply(listing->request, &reply);
}

static void store_was_read(struct async_work *async)
{
    g_autofree struct listing *listing = CONTAINER_OF(async, struct listing, async);
    engine_async_work_done();
    if (listing->error)
        task_request_fail(listing->request, listing->error);
    else
        answer_page(listing);
    g_ptr_array_unref(listing->records);
    g_array_unref(listing->durable_ids);
}

static bool any_class_matches(const struct task_filter *filter)
{
    for (unsigned i = 0; i < task_types_all()->len; i++) {
        const struct task_type *type = task_types_all()->pdata[i];
        for (const struct task_class *class = type->classes; class; class = class->next)
            if (class->tasks && class_matches(class, filter))
                return true;
    }
    return false;
}

static void add_running(const struct thread_status *thread, void *ids)
{
    if (thread->task)
        g_array_append_val((GArray *)ids, thread->task);
}

static int newest_first(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first < second) - (first > second);
}

static void visit_running(struct listing *listing)
{
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(uint64_t));
    engine_each_thread(add_running, ids);
    g_array_sort(ids, newest_first);
    for (unsigned i = 0; i < ids->len; i++) {
        struct task *task = table_find(g_array_index(ids, uint64_t, i));
        if (task && task->id < listing->position && !visit(task, listing))
            break;
    }
}

/*
 * Spares the walk through a long backlog that holds little or nothing for the filter. False if it is needed.
 * This can pass over a task whose end is being stored, so it is not for a store that cannot be written.
 */
static bool search_backlog_directly(struct listing *listing)
{
    if (table_pending() <= VISITS_PER_TURN || engine.unwritable)
        return false;
    unsigned states = listing->filter.states;
    if (states == 1U << STATE_RUNNING) {
        visit_running(listing);
        return true;
    }
    struct engine_stats stats;
    engine_read_stats(&stats);
    return !any_class_matches(&listing->filter) ||
           (states == 1U << STATE_SCHEDULED && !stats.unfinished[STATE_SCHEDULED]) ||
           (states == 1U << STATE_WAITING && !stats.unfinished[STATE_WAITING]);
}

static void begin_part(struct listing *listing, bool finished)
{
    listing->in_finished = finished;
    listing->position = listing->filter.before ?: UINT64_MAX;
    listing->found = 0;
    if (listing->filter.batch) {
        const struct batch *batch = batch_find(listing->filter.batch);
        listing->position = batch ? MIN(listing->position, batch->last_id + 1) : 0;
    }
}

static void search(struct message *message)
{
    struct listing *listing = CONTAINER_OF(message, struct listing, proceed);
    listing->visits_left = VISITS_PER_TURN;
    if (listing->filter.states & (listing->in_finished ? FINAL_STATES : ~FINAL_STATES))
        table_descend(listing->in_finished, listing->position, visit, listing);
    if (!listing->visits_left) {
        loop_post(message);
    } else if (!listing->in_finished) {
        begin_part(listing, true);
        loop_later(message);
    } else {
        async_work_start(&listing->async, QUEUE_SLOW);
    }
}

void tasks_list(const struct task_filter *filter, size_t limit, struct task_request *request)
{
    struct listing *listing = g_new(struct listing, 1);
    *listing = (struct listing){
        .request = request,
        .filter = *filter,
        .wanted = MAX(limit, 1) + 1,
        .records = record_array_new(),
        .durable_ids = g_array_new(false, false, sizeof(uint64_t)),
        .proceed.deliver = search,
        .async = {.work = read_store, .done = store_was_read},
    };
    listing->filter.states = filter->states ?: ALL_STATES;
    if (request->own_only)
        listing->filter.owner = request->owner;
    engine.async_pending++;
    begin_part(listing, false);
    listing->visits_left = VISITS_PER_TURN;
    if (search_backlog_directly(listing))
        begin_part(listing, true);
    search(&listing->proceed);
}
