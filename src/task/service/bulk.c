/* Cancel and retry by filter: list what matches, then treat each task as a single request would. */
#include "base/error.h"
#include "task/service/service.h"

#define PAGE 1000
#define RETRYABLE_STATES (FINAL_STATES - (1U << STATE_SUCCEEDED))

struct item {
    struct task_request request;
    struct bulk *bulk;
};

struct bulk {
    struct task_request *client;
    struct task_request listing;
    struct task_filter filter;
    void (*apply)(uint64_t id, struct task_request *);
    /* Retries go oldest first, to keep their order. Cancels go newest first, so that none starts in another's
     * stead. */
    bool oldest_first;
    GArray *ids; /* newest first */
    unsigned applied;
    unsigned open;
    uint64_t count;
    GError *error;
    GError *forbidden; /* for the first task that may not be retried, or not now; the others go on */
    struct message proceed;
    struct item items[PAGE];
};

static void conclude(struct bulk *bulk)
{
    /* An error means that nothing was changed. */
    g_autoptr(GError) error = bulk->error ?: g_steal_pointer(&bulk->forbidden);
    g_clear_error(&bulk->forbidden);
    if (error && !bulk->count)
        task_request_fail(bulk->client, g_steal_pointer(&error));
    else
        task_request_reply(bulk->client, &(struct task_reply){.count = bulk->count,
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

static void apply_page(struct message *message)
{
    struct bulk *bulk = CONTAINER_OF(message, struct bulk, proceed);
    unsigned size = bulk->open = MIN(PAGE, bulk->ids->len - bulk->applied);
    if (!size || bulk->error) {
        conclude(bulk);
        return;
    }
    for (unsigned i = 0; i < size; i++, bulk->applied++) {
        bulk->items[i] = (struct item){
            {item_done, bulk->client->owner, .own_only = bulk->client->own_only, .may_retry = item_may_retry},
            bulk};
        unsigned index = bulk->oldest_first ? bulk->ids->len - 1 - bulk->applied : bulk->applied;
        bulk->apply(g_array_index(bulk->ids, uint64_t, index), &bulk->items[i].request);
    }
}

static void page_listed(struct task_request *request, const struct task_reply *reply)
{
    struct bulk *bulk = CONTAINER_OF(request, struct bulk, listing);
    if (reply->error)
        bulk->error = g_error_copy(reply->error);
    for (unsigned i = 0; reply->records && i < reply->records->len; i++)
        g_array_append_val(bulk->ids, ((const struct record *)reply->records->pdata[i])->id);
    bulk->filter.before = reply->next;
    if (reply->next)
        tasks_list(&bulk->filter, PAGE, &bulk->listing);
    else
        apply_page(&bulk->proceed);
}

static void start(const struct task_filter *filter, unsigned states,
                  void (*apply)(uint64_t, struct task_request *), struct task_request *request)
{
    struct bulk *bulk = g_new0(struct bulk, 1);
    bulk->client = request;
    bulk->listing = (struct task_request){page_listed, request->owner, .own_only = request->own_only};
    bulk->filter = *filter;
    bulk->filter.states = (filter->states ?: states) & states;
    bulk->apply = apply;
    bulk->oldest_first = states == RETRYABLE_STATES;
    bulk->ids = g_array_new(false, false, sizeof(uint64_t));
    bulk->proceed.deliver = apply_page;
    if (bulk->filter.states)
        tasks_list(&bulk->filter, PAGE, &bulk->listing);
    else
        conclude(bulk);
}

void tasks_cancel_all(const struct task_filter *filter, struct task_request *request)
{
    start(filter, UNFINISHED_STATES, tasks_cancel, request);
}

void tasks_retry_all(const struct task_filter *filter, struct task_request *request)
{
    struct task_filter failed = *filter;
    /* Tasks that were cancelled or discarded run again only if the filter names their state. */
    failed.states = filter->states ?: FAILED_STATES;
    start(&failed, RETRYABLE_STATES, tasks_retry, request);
}
