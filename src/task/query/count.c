/* Counts of the tasks that match, and of the failed ones by cause. */
#include "task/query/lookup.h"
#include "task/query/search.h"
#include "task/service/service.h"

struct counting {
    struct task_request *request;
    struct task_filter parts[3];
    unsigned parts_left;
    struct search search;
    struct tally tally;
    bool partial;
    GPtrArray *largest; /* struct failure, borrowed from the tally */
    struct async_work async;
};

static void answer(struct async_work *async)
{
    struct counting *counting = CONTAINER_OF(async, struct counting, async);
    if (counting->search.error)
        task_request_fail(counting->request, counting->search.error);
    else
        task_request_reply(counting->request, &(struct task_reply){.count = counting->tally.count,
                                                                   .failures = counting->largest,
                                                                   .partial = counting->partial});
    g_clear_pointer(&counting->largest, g_ptr_array_unref);
    g_clear_pointer(&counting->tally.failures, g_hash_table_unref);
    g_free(counting);
}

static int largest_first(const void *a, const void *b)
{
    const struct failure *first = *(struct failure *const *)a, *second = *(struct failure *const *)b;
    return COMPARE(second->count, first->count) ?: COMPARE(second->example, first->example);
}

static void describe_largest(struct async_work *async)
{
    struct counting *counting = CONTAINER_OF(async, struct counting, async);
    GPtrArray *largest = counting->largest = g_ptr_array_new();
    GHashTableIter each;
    g_hash_table_iter_init(&each, counting->tally.failures);
    for (void *failure; g_hash_table_iter_next(&each, &failure, NULL);)
        g_ptr_array_add(largest, failure);
    g_ptr_array_sort(largest, largest_first);
    g_ptr_array_set_size(largest, (int)MIN(largest->len, counting->search.failures_max));

    g_autofree uint64_t *ids = g_new0(uint64_t, largest->len + 1);
    for (unsigned i = 0; i < largest->len; i++)
        ids[i] = ((const struct failure *)largest->pdata[i])->example;
    g_autoptr(GPtrArray) examples = store_get_many(engine.store, ids, largest->len, &counting->search.error);
    for (unsigned i = 0, found = 0; examples && found < examples->len && i < largest->len; i++) {
        struct record *example = examples->pdata[found];
        if (example->id != ids[i])
            continue;
        struct failure *failure = largest->pdata[i];
        failure->error = failure->error ?: g_steal_pointer(&example->error);
        found++;
    }
}

static void count_task(struct search *search, const struct hit *hit, struct task *task)
{
    struct failure *failure = tally_add(search->tally, hit, 1);
    if (failure && task)
        failure->error = g_strdup(task_view_record_of(task)->error);
}

static void count_next_part(struct search *search)
{
    struct counting *counting = CONTAINER_OF(search, struct counting, search);
    counting->partial |= search->timed_out;
    if (!search->error && counting->parts_left)
        search_start(search, &counting->parts[--counting->parts_left]);
    else if (!search->error && counting->tally.failures)
        search_work_start(&counting->async);
    else
        answer(&counting->async);
}

/* Well inside `since` and `until` an id is proof enough, so records are read only near those times. */
static void divide(struct counting *counting, const struct task_filter *filter)
{
    struct task_filter inner = *filter, older = *filter, newer = *filter;
    inner.since = inner.until = 0;
    if (filter->since)
        older.before = inner.from = ids_end_at(filter->since);
    if (filter->until)
        newer.from = inner.before = ids_begin_at(filter->until);
    uint64_t end = filter->before ?: UINT64_MAX, inner_end = inner.before ?: UINT64_MAX;
    if (filter_needs_record(&inner) || inner.from >= inner_end || inner_end > end) {
        counting->parts[counting->parts_left++] = *filter;
        return;
    }
    if (filter->since)
        counting->parts[counting->parts_left++] = older;
    if (filter->until)
        counting->parts[counting->parts_left++] = newer;
    counting->parts[counting->parts_left++] = inner;
}

static void start(const struct task_filter *filter, size_t failures_max, struct task_request *request)
{
    struct counting *counting = g_new(struct counting, 1);
    *counting = (struct counting){
        .request = request,
        .search = {count_task, count_next_part, search_deadline_us(), SIZE_MAX, &counting->tally,
                   .failures_max = failures_max},
        .tally.failures = failures_max ? failure_table_new() : NULL,
        .async = {.work = describe_largest, .done = answer},
    };
    struct task_filter own = filter_for_caller(filter, request);
    own.states &= failures_max ? FAILED_STATES : ALL_STATES;
    divide(counting, &own);
    count_next_part(&counting->search);
}

void tasks_count(const struct task_filter *filter, struct task_request *request)
{
    start(filter, 0, request);
}

void tasks_count_failures(const struct task_filter *filter, size_t limit, struct task_request *request)
{
    start(filter, MAX(limit, 1), request);
}
