/* A page of tasks: the records of what a search finds, each with its live state. */
#include "task/query/lookup.h"
#include "task/query/search.h"
#include "task/service/service.h"

struct listing {
    struct task_request *request;
    struct task_filter filter;
    size_t limit;
    struct search search;
    GPtrArray *records; /* of memory-only tasks, then all */
    GArray *durable_ids;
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

static void add_task(struct search *search, const struct hit *hit, struct task *task)
{
    struct listing *listing = CONTAINER_OF(search, struct listing, search);
    if (task)
        g_ptr_array_add(listing->records, copy_view(task, task_view_record_of(task)));
    else
        g_array_append_val(listing->durable_ids, hit->id);
}

/* A task may have ended otherwise since it was found, and a store may have compared only hashes. */
static void keep_matching(GPtrArray *records, const struct task_filter *filter)
{
    for (unsigned i = records->len; i-- > 0;)
        if (!filter_matches(filter, records->pdata[i]))
            g_ptr_array_remove_index_fast(records, i);
}

static void read_records(struct async_work *async)
{
    struct listing *listing = CONTAINER_OF(async, struct listing, async);
    GError **error = &listing->search.error;
    g_autoptr(GPtrArray) stored = store_get_many(
        engine.store, (const uint64_t *)(void *)listing->durable_ids->data, listing->durable_ids->len, error);
    if (stored && (listing->filter.cause || filter_needs_record(&listing->filter)))
        keep_matching(stored, &listing->filter);
    if (stored && (!listing->request->previews || store_read_previews(engine.store, stored, error)))
        g_ptr_array_extend_and_steal(listing->records, g_steal_pointer(&stored));
}

static int newest_first(const void *a, const void *b)
{
    return COMPARE((*(struct record *const *)b)->id, (*(struct record *const *)a)->id);
}

static struct record *copy_current(const struct record *record)
{
    struct task *task = table_find_current(record->id);
    if (!task || !task->durable)
        return record_copy(record);
    struct record *current = copy_view(task, task_view_record_of(task) ?: record);
    if (!current->payload && record->payload)
        current->payload = g_bytes_ref(record->payload);
    return current;
}

static void answer_page(struct listing *listing)
{
    g_autoptr(GPtrArray) page = record_array_new();
    struct task_reply reply = {
        .records = page, .next = listing->search.floor, .partial = listing->search.timed_out};
    g_ptr_array_sort(listing->records, newest_first);
    struct record **records = (struct record **)listing->records->pdata;
    for (unsigned i = 0; i < listing->records->len && records[i]->id >= listing->search.floor; i++) {
        if (i && records[i]->id == records[i - 1]->id)
            continue;
        if (page->len == listing->limit) {
            reply.next = records[i - 1]->id;
            reply.partial = false;
            break;
        }
        struct record *current = copy_current(records[i]);
        if (listing->filter.states & 1U << current->state)
            g_ptr_array_add(page, current);
        else
            record_free(current);
    }
    task_request_reply(listing->request, &reply);
}

static void answer(struct async_work *async)
{
    struct listing *listing = CONTAINER_OF(async, struct listing, async);
    if (listing->search.error)
        task_request_fail(listing->request, listing->search.error);
    else
        answer_page(listing);
    g_ptr_array_unref(listing->records);
    g_array_unref(listing->durable_ids);
    g_free(listing);
}

static void search_ended(struct search *search)
{
    struct listing *listing = CONTAINER_OF(search, struct listing, search);
    if (search->error || !listing->durable_ids->len)
        answer(&listing->async);
    else
        search_work_start(&listing->async);
}

void tasks_list(const struct task_filter *filter, size_t limit, struct task_request *request)
{
    struct task_filter own = filter_for_caller(filter, request);
    struct listing *listing = g_new(struct listing, 1);
    *listing = (struct listing){
        .request = request,
        .filter = own,
        .limit = MAX(limit, 1),
        /* One more than the page, to know whether another follows. */
        .search = {add_task, search_ended, search_deadline_us(), .wanted = MAX(limit, 1) + 1},
        .records = record_array_new(),
        .durable_ids = g_array_new(false, false, sizeof(uint64_t)),
        .async = {.work = read_records, .done = answer},
    };
    search_start(&listing->search, &own);
}
