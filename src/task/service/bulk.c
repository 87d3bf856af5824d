/* Cancel and retry by filter: list what matches, then treat each task as a single request would. */
#include "task/service/bulk.h"

#include "base/error.h"
#include "base/id.h"
#include "task/core/task.h"
#include "task/service/service.h"

#define RETRYABLE_STATES (FINAL_STATES - (1U << STATE_SUCCEEDED))

struct item {
    struct task_request request;
    struct bulk *bulk;
};

struct bulk {
    struct task_request *client;
    struct task_request listing;
    struct task_filter filter;
    bool retries;
    GArray *ids;
    bool backwards; /* the last of `ids` is changed first */
    unsigned applied;
    unsigned open;
    uint64_t count;
    GError *error;
    GError *forbidden; /* for the first task that may not be retried, or not now; the others go on */
    struct message proceed;
    struct async_work reading;
    GArray *stored_ids; /* those of a page to retry that only the store has, or NULL */
    GPtrArray *records; /* as many of them as it could give */
    struct item items[BULK_PAGE];
};

static void conclude(struct bulk *bulk)
{
    /* An error means that nothing was changed. */
    bool cut_short = bulk->error;
    g_autoptr(GError) error = bulk->error ?: g_steal_pointer(&bulk->forbidden);
    g_clear_error(&bulk->forbidden);
    if (error && !bulk->count)
        task_request_fail(bulk->client, g_steal_pointer(&error));
    else
        task_request_reply(bulk->client, &(struct task_reply){.count = bulk->count,
                                                              .next = cut_short,
                                                              .stopped = error ? error->message : NULL});
    g_array_unref(bulk->ids);
    g_free(bulk);
}

static void item_done(struct task_request *request, const struct task_reply *reply)
{
    struct bulk *bulk = CONTAINER_OF(request, struct item, request)->bulk;
    const GError *error = reply->error;
    bulk->count += reply->count;
    GError **first = error && (error->code == ERROR_FORBIDDEN || error->code == ERROR_BUSY) ? &bulk->forbidden
                                                                                            : &bulk->error;
    /* A task that has changed since it was listed no longer matches. */
    if (error && error->code != ERROR_NOT_FOUND && error->code != ERROR_CONFLICT && !*first)
        *first = g_error_copy(error);
    if (--bulk->open == 0)
        loop_post(&bulk->proceed);
}

static bool item_may_retry(struct task_request *request, const struct record *record, GError **error)
{
    struct task_request *client = CONTAINER_OF(request, struct item, request)->bulk->client;
    return !client->may_retry || client->may_retry(client, record, error);
}

static struct record *take_record(struct bulk *bulk, unsigned *taken, uint64_t id)
{
    void **next = bulk->records && *taken < bulk->records->len ? &bulk->records->pdata[*taken] : NULL;
    if (!next || ((const struct record *)*next)->id != id)
        return NULL;
    ++*taken;
    return g_steal_pointer(next);
}

static uint64_t id_in_turn(const struct bulk *bulk, unsigned turn)
{
    return g_array_index(bulk->ids, uint64_t, bulk->backwards ? bulk->ids->len - 1 - turn : turn);
}

static void apply_page(struct async_work *async)
{
    struct bulk *bulk = CONTAINER_OF(async, struct bulk, reading);
    for (unsigned i = 0, size = bulk->open, taken = 0; i < size; i++) {
        bulk->items[i] = (struct item){
            {item_done, bulk->client->owner, .own_only = bulk->client->own_only, .may_retry = item_may_retry},
            bulk};
        uint64_t id = id_in_turn(bulk, bulk->applied++);
        if (bulk->retries)
            retry_listed(id, take_record(bulk, &taken, id), &bulk->items[i].request);
        else if (bulk->filter.states & FAILED_STATES)
            tasks_cancel(id, &bulk->items[i].request);
        else
            cancel_listed(id, &bulk->items[i].request);
    }
    g_clear_pointer(&bulk->records, g_ptr_array_unref);
}

static void read_page(struct async_work *async)
{
    struct bulk *bulk = CONTAINER_OF(async, struct bulk, reading);
    g_autoptr(GArray) ids = g_steal_pointer(&bulk->stored_ids);
    if (ids)
        bulk->records = store_get_many(engine.store, &g_array_index(ids, uint64_t, 0), ids->len, NULL);
}

static void begin_page(struct message *message)
{
    struct bulk *bulk = CONTAINER_OF(message, struct bulk, proceed);
    bulk->open = MIN(BULK_PAGE, bulk->ids->len - bulk->applied);
    if (!bulk->open || bulk->error || (engine.stopped && !engine_can_write(&bulk->error))) {
        conclude(bulk);
        return;
    }
    if (!bulk->retries) {
        apply_page(&bulk->reading);
        return;
    }
    for (unsigned i = bulk->applied; i < bulk->applied + bulk->open; i++)
        if (!table_find(id_in_turn(bulk, i)))
            ids_append(&bulk->stored_ids, id_in_turn(bulk, i));
    engine_async_work_start(&bulk->reading, QUEUE_SLOW);
}

/* Retries go oldest first, to keep their order. Cancels go newest first, so that none starts in another's
 * stead. */
static void page_listed(struct task_request *request, const struct task_reply *reply)
{
    struct bulk *bulk = CONTAINER_OF(request, struct bulk, listing);
    if (reply->error)
        bulk->error = g_error_copy(reply->error);
    for (unsigned i = 0; reply->records && i < reply->records->len; i++)
        g_array_append_val(bulk->ids, ((const struct record *)reply->records->pdata[i])->id);
    bulk->filter.before = reply->next;
    if (reply->next) {
        tasks_list(&bulk->filter, BULK_PAGE, &bulk->listing);
        return;
    }
    bulk->backwards = bulk->retries;
    begin_page(&bulk->proceed);
}

/* Takes over `ids`. */
static struct bulk *bulk_new(bool retries, GArray *ids, struct task_request *request)
{
    struct bulk *bulk = g_new0(struct bulk, 1);
    bulk->client = request;
    bulk->retries = retries;
    bulk->ids = ids;
    bulk->proceed.deliver = begin_page;
    bulk->reading = (struct async_work){.work = read_page, .done = apply_page};
    return bulk;
}

static void start(const struct task_filter *filter, unsigned states, bool retries,
                  struct task_request *request)
{
    struct bulk *bulk = bulk_new(retries, g_array_new(false, false, sizeof(uint64_t)), request);
    bulk->listing = (struct task_request){page_listed, request->owner, .own_only = request->own_only};
    bulk->filter = *filter;
    bulk->filter.states = states;
    if (states)
        tasks_list(&bulk->filter, BULK_PAGE, &bulk->listing);
    else
        conclude(bulk);
}

/* Cancelling a failed task releases its key, if it holds one. That too needs the filter to name its state. */
void tasks_cancel_all(const struct task_filter *filter, struct task_request *request)
{
    start(filter, (filter->states ?: UNFINISHED_STATES) & (UNFINISHED_STATES | FAILED_STATES), false,
          request);
}

/* Tasks that were cancelled or discarded run again only if the filter names their state. */
unsigned bulk_retry_states(const struct task_filter *filter)
{
    return (filter->states ?: FAILED_STATES) & RETRYABLE_STATES;
}

void tasks_retry_all(const struct task_filter *filter, struct task_request *request)
{
    start(filter, bulk_retry_states(filter), true, request);
}

void bulk_retry(GArray *ids, struct task_request *request)
{
    begin_page(&bulk_new(true, g_array_ref(ids), request)->proceed);
}
