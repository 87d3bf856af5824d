#include "task/query/search.h"

#include <string.h>

#include "base/clock.h"
#include "base/id.h"
#include "base/work_queue.h"
#include "task/attempt/run.h"
#include "task/core/dispatch.h"
#include "task/query/batch.h"
#include "task/query/lookup.h"
#include "task/query/stats.h"

#define VISITS_PER_TURN 20000
/* What comparing a record costs in visits. Finding its cause takes about one more for each byte of error. */
#define RECORD_VISITS 8
#define STEP_MAX 8192
/* Of the tasks counted in the table, how many of the oldest the store looks for among its finished ones. */
#define RECHECKED_MAX 20000

void search_work_start(struct async_work *async)
{
    static struct work_queue queue = WORK_QUEUE("taskd-search", 2);
    async->pending = &engine.async_pending;
    engine.async_pending++;
    work_queue_add(&queue, async);
}

int64_t search_deadline_us(void)
{
    return clock_steady_us() + engine.settings->limits.search_time_ms * 1000;
}

struct task_filter filter_for_caller(const struct task_filter *filter, const struct task_request *request)
{
    struct task_filter own = *filter;
    if (request->own_only)
        own.owner = request->owner;
    filter_narrow(&own);
    return own;
}

static bool contains(GArray *ids, uint64_t id)
{
    return ids->len && g_array_binary_search(ids, &id, id_compare_newest_first, NULL);
}

static bool state_matches(struct task *task, unsigned states)
{
    return (task->stage != STAGE_FINAL && (states & UNFINISHED_STATES) == UNFINISHED_STATES) ||
           states & 1U << task_state(task);
}

static void end(struct search *search)
{
    g_array_unref(search->scan.hits);
    g_array_unref(search->counted);
    g_array_unref(search->unfinished_in_memory);
    g_array_unref(search->unverified);
    engine.async_pending--;
    search->ended(search);
}

/* If its time is up, the search leaves out the ids below `reached`. */
static bool gives_up_at(struct search *search, uint64_t reached)
{
    if (clock_steady_us() < search->deadline_us)
        return false;
    search->floor = MAX(search->floor, reached);
    search->timed_out = true;
    return true;
}

/* The store. */

static void verify_running(struct search *search)
{
    g_autoptr(GPtrArray) records = store_get_many(engine.store, (uint64_t *)(void *)search->unverified->data,
                                                  search->unverified->len, &search->error);
    for (unsigned i = 0; records && i < records->len; i++) {
        const struct record *record = records->pdata[i];
        if (filter_matches(&search->scan.filter, record))
            g_array_append_vals(search->scan.hits, &(struct hit){.id = record->id}, 1);
    }
}

static void count_in_store(struct search *search)
{
    size_t length = MIN(search->counted->len, RECHECKED_MAX);
    const uint64_t *oldest =
        length ? &g_array_index(search->counted, uint64_t, search->counted->len - length) : NULL;
    struct count_request request = {&search->scan.filter, search->failures_max, oldest, length};
    store_count(engine.store, &request, search->tally, &search->error);
}

static void read_store(struct async_work *async)
{
    struct search *search = CONTAINER_OF(async, struct search, async);
    search->scan.ended = true;
    if (search->unverified->len)
        verify_running(search);
    else if (search->tally && search->scan.filter.states && filter_is_counted(&search->scan.filter))
        count_in_store(search);
    else
        store_scan(engine.store, &search->scan, &search->error);
}

static bool is_new_match(struct search *search, const struct hit *hit)
{
    unsigned states = search->scan.filter.states;
    if (!hit->is_stored_unfinished)
        return !contains(search->counted, hit->id);
    if ((states & UNFINISHED_STATES) == UNFINISHED_STATES)
        return true;
    struct task *task = table_find(hit->id);
    return task && state_matches(task, states);
}

static void store_was_read(struct async_work *async)
{
    struct search *search = CONTAINER_OF(async, struct search, async);
    struct scan *scan = &search->scan;
    for (unsigned i = 0; !search->error && i < scan->hits->len; i++) {
        const struct hit *hit = &g_array_index(scan->hits, struct hit, i);
        if (!is_new_match(search, hit))
            continue;
        search->found(search, hit, NULL);
        if (++search->found_in_source == search->wanted) {
            search->floor = MAX(search->floor, hit->id);
            scan->ended = true;
            break;
        }
    }
    g_array_set_size(scan->hits, 0);
    scan->step = MIN(4 * scan->step, STEP_MAX);
    if (search->error || scan->ended || scan->filter.before <= search->floor ||
        gives_up_at(search, scan->filter.before))
        end(search);
    else
        search_work_start(async);
}

/* The table. */

static bool class_matches(const struct task_class *class, const struct task_filter *filter)
{
    return (!filter->type || filter->type == class->type->name) &&
           (!filter->executor || filter->executor == class->executor) &&
           (!filter->owner || filter->owner == class->owner);
}

static void consider_durable(struct search *search, struct task *task)
{
    if (filter_needs_record(&search->scan.filter)) {
        g_array_append_val(search->unverified, task->id);
        return;
    }
    g_array_append_val(search->counted, task->id);
    search->found_in_source++;
    search->found(search, &(struct hit){.id = task->id}, NULL);
}

static void consider_memory_only(struct search *search, struct task *task)
{
    const struct record *record = task_view_record_of(task);
    struct task_filter *filter = &search->scan.filter;
    struct hit hit = {.id = task->id};
    bool needs_cause = filter->cause || search->scan.with_causes;
    if (needs_cause || filter_needs_record(filter)) {
        size_t cost = RECORD_VISITS + (needs_cause && record && record->error ? strlen(record->error) : 0);
        search->visits_left -= (unsigned)MIN(search->visits_left - 1, cost);
        if (!record || !filter_matches(filter, record))
            return;
        hit = (struct hit){task->id, false, search->scan.with_causes ? record_cause(record) : 0, record->type,
                           record->finished_at};
    }
    if (!search->in_finished)
        g_array_append_val(search->unfinished_in_memory, task->id);
    else if (contains(search->unfinished_in_memory, task->id))
        return;
    search->found_in_source++;
    search->found(search, &hit, task);
}

static bool visit(void *item, void *context)
{
    struct task *task = item;
    struct search *search = context;
    const struct task_filter *filter = &search->scan.filter;
    if (task->id < filter->batch || task->id < filter->from)
        return false;
    search->position = task->id;
    if (!(task->durable && search->store_finds_unfinished) && class_matches(task->class, filter) &&
        (!filter->batch || filter->batch == batch_of(task)) && state_matches(task, filter->states))
        (task->durable ? consider_durable : consider_memory_only)(search, task);
    if (search->found_in_source < search->wanted)
        return --search->visits_left;
    search->floor = MAX(search->floor, task->id);
    return false;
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

static bool any_unfinished_in_memory(void)
{
    for (enum stage stage = STAGE_MOVING; stage < STAGE_FINAL; stage++)
        if (table_count(false, stage))
            return true;
    return false;
}

static void visit_running(struct search *search)
{
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(uint64_t));
    g_autoptr(GPtrArray) taken = dispatch_taken_tasks();
    for (unsigned i = 0; i < taken->len; i++)
        if (task_started_run(taken->pdata[i]))
            g_array_append_val(ids, ((struct task *)taken->pdata[i])->id);
    g_array_sort(ids, id_compare_newest_first);
    search->visits_left = UINT_MAX;
    for (unsigned i = 0; i < ids->len; i++) {
        struct task *task = table_find(g_array_index(ids, uint64_t, i));
        if (task && task->id < search->position && !visit(task, search))
            break;
    }
}

/*
 * Spares the walk through a long backlog that holds little or nothing for the filter. False if it is needed.
 * This can pass over a task whose end is being stored, so it is not for a store that cannot be written.
 */
static bool search_backlog_directly(struct search *search)
{
    if (search->store_finds_unfinished && !any_unfinished_in_memory())
        return true;
    if (table_pending() <= VISITS_PER_TURN || engine.unwritable)
        return false;
    unsigned states = search->scan.filter.states;
    if (states == 1U << STATE_RUNNING) {
        visit_running(search);
        return true;
    }
    struct engine_stats stats;
    engine_read_stats(&stats);
    return !any_class_matches(&search->scan.filter) ||
           (states == 1U << STATE_SCHEDULED && !stats.unfinished[STATE_SCHEDULED]) ||
           (states == 1U << STATE_WAITING && !stats.unfinished[STATE_WAITING]);
}

static void begin_part(struct search *search, bool finished)
{
    const struct task_filter *filter = &search->scan.filter;
    search->in_finished = finished;
    search->position = filter->before ?: UINT64_MAX;
    search->found_in_source = 0;
    if (filter->batch) {
        const struct batch *batch = batch_find(filter->batch);
        search->position = batch ? MIN(search->position, batch->last_id + 1) : 0;
    }
}

static void search_table(struct message *message)
{
    struct search *search = CONTAINER_OF(message, struct search, proceed);
    unsigned *states = &search->scan.filter.states;
    search->visits_left = VISITS_PER_TURN;
    if (*states & (search->in_finished ? FINAL_STATES : UNFINISHED_STATES))
        table_descend(search->in_finished, search->position, visit, search);
    if (!search->visits_left && !gives_up_at(search, search->position)) {
        loop_post(message);
    } else if (!search->in_finished) {
        begin_part(search, true);
        loop_later(message);
    } else {
        search->found_in_source = 0;
        *states &= search->store_finds_unfinished ? ALL_STATES : FINAL_STATES;
        if (*states || search->unverified->len)
            search_work_start(&search->async);
        else
            end(search);
    }
}

void search_start(struct search *search, const struct task_filter *filter)
{
    search->floor = 0;
    search->timed_out = false;
    search->scan = (struct scan){.filter = *filter,
                                 .step = MIN(search->wanted, STEP_MAX),
                                 .with_causes = search->tally && search->tally->failures,
                                 .hits = g_array_new(false, false, sizeof(struct hit))};
    /* The table lacks the records of most durable tasks. Few run at once, so theirs are simply read. */
    search->store_finds_unfinished = engine.durable_queue->stored_states & UNFINISHED_STATES ||
                                     (filter_needs_record(filter) && filter->states != 1U << STATE_RUNNING);
    search->counted = g_array_new(false, false, sizeof(uint64_t));
    search->unfinished_in_memory = g_array_new(false, false, sizeof(uint64_t));
    search->unverified = g_array_new(false, false, sizeof(uint64_t));
    search->proceed = (struct message){.deliver = search_table};
    search->async = (struct async_work){.work = read_store, .done = store_was_read};
    engine.async_pending++;
    begin_part(search, false);
    if (search_backlog_directly(search))
        begin_part(search, true);
    loop_later(&search->proceed);
}
