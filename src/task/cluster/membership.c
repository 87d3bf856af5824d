/*
 * Membership: the lease, what this node offers, and the notifications that set the other parts going. One is
 * only a reason to look, so none has to arrive: each renewal looks for work too, and a reconnection at
 * everything.
 */
#include <stdatomic.h>

#include "base/error.h"
#include "base/id.h"
#include "base/log.h"
#include "runner/registry.h"
#include "task/cluster/internal.h"

#define LOGGER "taskd.cluster"
#define RENEWALS_PER_LEASE 4
#define NOTIFY_ALL \
    (NOTIFY_WORK | NOTIFY_DUE | NOTIFY_ENDED | NOTIFY_METADATA | NOTIFY_NODES | NOTIFY_RECONNECTED)

static struct store *store;

struct store *cluster_store(void)
{
    return store;
}

static cJSON *offers; /* shared with its job's thread */

static void offer_pool(cJSON *rows, const struct pool *pool)
{
    const struct executor_options *options = &pool->settings.options;
    cJSON *row = json_add_row(rows, "name", pool->name);
    cJSON_AddNumberToObject(row, "threads", claims_threads(pool));
    cJSON_AddBoolToObject(row, "durable", pool->settings.durable);
    cJSON_AddBoolToObject(row, "defers", options->policy == POLICY_DEFER);
    if (options->queue_capacity < INT32_MAX)
        cJSON_AddNumberToObject(row, "capacity", options->queue_capacity);
}

static void offer_type(cJSON *rows, const char *name, const struct type_settings *type)
{
    cJSON *row = json_add_row(rows, "type", name);
    cJSON_AddStringToObject(row, "executor", type->executor);
    cJSON_AddStringToObject(row, "handler", type->handler ?: name);
    cJSON_AddBoolToObject(row, "runnable", plugins_offer(type->handler ?: name));
    cJSON_AddBoolToObject(row, "fails_on_interrupt", type->on_interrupt == INTERRUPT_FAIL);
    cJSON_AddNumberToObject(row, "payload_limit", (double)engine_settings()->limits.payload_bytes);
    if (type->concurrency)
        cJSON_AddNumberToObject(row, "concurrency", type->concurrency);
    if (type->rate_limit.count) {
        cJSON_AddNumberToObject(row, "rate_count", type->rate_limit.count);
        cJSON_AddNumberToObject(row, "rate_window_ms", (double)type->rate_limit.window_ms);
    }
    if (type->group_concurrency)
        cJSON_AddNumberToObject(row, "group_concurrency", type->group_concurrency);
    if (type->group_rate_limit.count) {
        cJSON_AddNumberToObject(row, "group_rate_count", type->group_rate_limit.count);
        cJSON_AddNumberToObject(row, "group_rate_window_ms", (double)type->group_rate_limit.window_ms);
    }
}

static bool gather_offers(void)
{
    const struct settings *settings = engine_settings();
    cJSON_Delete(offers);
    offers = cJSON_CreateObject();
    cJSON *pools = cJSON_AddArrayToObject(offers, "pools"), *types = cJSON_AddArrayToObject(offers, "types");
    for (guint i = 0; i < pools_all()->len; i++)
        if (!((const struct pool *)pools_all()->pdata[i])->retired)
            offer_pool(pools, pools_all()->pdata[i]);
    for (guint i = 0; i < settings->types->len; i++) {
        const struct type_settings *type = settings->types->pdata[i];
        offer_type(types, type->name, type);
    }
    g_autoptr(GPtrArray) handlers = plugins_handlers();
    for (guint i = 0; i < handlers->len; i++)
        if (settings_type(settings, handlers->pdata[i]) == &settings->default_type)
            offer_type(types, handlers->pdata[i], &settings->default_type);
    return true;
}

static bool publish(GError **error)
{
    return shared_publish(store, offers, error);
}

static struct db_job publishing = {"publish this node's types", DB_THREAD_WORK, gather_offers,
                                   .work = publish};

static int64_t advance_again_ms;
static struct db_job advancing;

static bool advance(GError **error)
{
    return shared_advance(store, &advance_again_ms, error);
}

static void advanced(bool worked)
{
    if (worked)
        db_job_request_after(&advancing, advance_again_ms);
    /* A start may have left the window of a rate limit. */
    claims_notify(NOTIFY_WORK);
}

static struct db_job advancing = {.name = "wake the tasks that are due",
                                  .thread = DB_THREAD_WORK,
                                  .work = advance,
                                  .done = advanced,
                                  .rest_us = 1000};

static void dispatch(enum notification notified)
{
    if (notified & (NOTIFY_DUE | NOTIFY_NODES))
        db_job_request(&advancing);
    permits_notify(notified);
    claims_notify(notified);
    watches_notify(notified);
    feed_notify(notified);
    gather_notify(notified);
}

static struct {
    int64_t ms;
    bool was_broken;
    bool reports_break;
    struct renewal renewal;
} lease;

static struct db_job renewing;

static bool prepare_renewal(void)
{
    lease.ms = engine_settings()->store.lease_ms;
    lease.reports_break = lease.was_broken;
    lease.was_broken = false;
    return true;
}

static bool renew(GError **error)
{
    return shared_renew(store, lease.ms, lease.reports_break, &lease.renewal, error);
}

static void renewed(bool worked)
{
    if (!worked) {
        lease.was_broken = true;
        return;
    }
    db_job_request_after(&renewing, lease.ms / RENEWALS_PER_LEASE);
    if (lease.renewal.number)
        id_start(lease.renewal.number, 0);
    if (lease.renewal.lapsed)
        log_warn("this node was silent for longer than its lease, so others may have taken over its tasks");
    /* A renewal that failed may have found a lapse and lost its reply. */
    bool out_of_touch = lease.renewal.lapsed || lease.reports_break;
    if (out_of_touch)
        db_job_request(&publishing);
    dispatch(out_of_touch ? NOTIFY_ALL : NOTIFY_WORK | NOTIFY_DUE);
}

static struct db_job renewing = {.name = "renew the lease",
                                 .thread = DB_THREAD_LEASE,
                                 .prepare = prepare_renewal,
                                 .work = renew,
                                 .done = renewed};

void cluster_publish(void)
{
    if (store)
        shared_limit_pending(store, engine_settings()->limits.pending);
    db_job_request(&publishing);
    db_job_request(&renewing);
}

static atomic_uint unread; /* not 0 while `message` is on its way */

static void read_notifications(struct message *message UNUSED)
{
    unsigned notified = atomic_exchange(&unread, 0);
    if (!store)
        return;
    if (notified & NOTIFY_RECONNECTED) {
        lease.was_broken = true;
        db_job_request(&renewing);
        notified = NOTIFY_ALL;
    }
    dispatch(notified);
}

static void notify(enum notification notified)
{
    static struct message message = {.deliver = read_notifications};
    if (atomic_fetch_or(&unread, notified) == 0)
        loop_post(&message);
}

bool cluster_check_pool(const struct pool *pool, const struct executor_options *options, GError **error)
{
    return !pool->settings.durable || options->queue_capacity ||
           error_set(error, ERROR_INVALID, "in a cluster a durable executor needs a queueCapacity above 0");
}

bool cluster_start(bool (*metadata_changed)(GHashTable *metadata, int64_t asked_us), GError **error)
{
    store = engine_store();
    gather_offers();
    if (!publish(error) || !watches_load(metadata_changed, error) || !db_jobs_start(error)) {
        store = NULL;
        return false;
    }
    log_info("joined the cluster as %s", shared_node_name(store));
    shared_listen(store, notify);
    db_job_request(&renewing);
    return true;
}

void cluster_close(void)
{
    if (!store)
        return;
    shared_interrupt(store);
    db_jobs_stop();
    g_autoptr(GError) error = NULL;
    if (!shared_leave(store, &error))
        log_warn("cannot sign off, so the other nodes will wait for this one's lease: %s", error->message);
    claims_close();
    store = NULL;
}
