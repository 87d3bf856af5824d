/*
 * Membership: the lease, what this node offers, and the news that sets the other parts going. News is only a
 * reason to look, so none has to arrive: each renewal of the lease looks for work too, and a break looks at
 * all.
 */
#include <stdatomic.h>

#include "base/error.h"
#include "base/id.h"
#include "base/log.h"
#include "runner/registry.h"
#include "task/cluster/internal.h"

#define LOGGER "taskd.cluster"
#define RENEWALS_PER_LEASE 4
#define NEWS_ALL (NEWS_WORK | NEWS_DUE | NEWS_ENDED | NEWS_NOTES | NEWS_NODES | NEWS_BREAK)

static struct store *store;

struct store *cluster_store(void)
{
    return store;
}

const char *cluster_node_name(void)
{
    return shared_node_name(store);
}

static struct offers offers;

static void clear_offers(void)
{
    g_clear_pointer(&offers.pools, g_array_unref);
    g_clear_pointer(&offers.types, g_array_unref);
}

static void offer_type(const char *name, const struct type_settings *type)
{
    struct type_offer offer = {.name = name,
                               .executor = type->executor,
                               .runnable = plugins_offer(type->handler ? type->handler : name),
                               .concurrency = type->concurrency,
                               .rate_limit = type->rate_limit,
                               .fails_on_interrupt = type->on_interrupt == INTERRUPT_FAIL};
    g_array_append_val(offers.types, offer);
}

static bool gather_offers(void)
{
    const struct settings *settings = engine_settings();
    clear_offers();
    offers = (struct offers){.pools = g_array_new(FALSE, FALSE, sizeof(struct pool_offer)),
                             .types = g_array_new(FALSE, FALSE, sizeof(struct type_offer)),
                             .limits = settings->limits};
    for (guint i = 0; i < pools_all()->len; i++) {
        const struct pool *pool = pools_all()->pdata[i];
        const struct executor_options *options = &pool->settings.options;
        struct pool_offer offer = {.name = pool->name,
                                   .threads = claims_threads(pool),
                                   .capacity = options->queue_capacity,
                                   .policy = options->policy,
                                   .on_rejected = pool->settings.on_rejected,
                                   .durable = pool->settings.durable};
        if (!pool->retired)
            g_array_append_val(offers.pools, offer);
    }
    for (guint i = 0; i < settings->types->len; i++) {
        const struct type_settings *type = settings->types->pdata[i];
        offer_type(type->name, type);
    }
    g_autoptr(GPtrArray) handlers = plugins_handlers();
    for (guint i = 0; i < handlers->len; i++)
        if (settings_type(settings, handlers->pdata[i]) == &settings->default_type)
            offer_type(handlers->pdata[i], &settings->default_type);
    return true;
}

static bool publish(GError **error)
{
    return shared_publish(store, &offers, error);
}

static void published(bool worked UNUSED)
{
    claims_hear(NEWS_WORK);
}

static struct db_job publishing = {.name = "publish this node's types",
                                   .thread = DB_THREAD_WORK,
                                   .prepare = gather_offers,
                                   .work = publish,
                                   .done = published};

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
}

static struct db_job advancing = {.name = "wake the tasks that are due",
                                  .thread = DB_THREAD_WORK,
                                  .work = advance,
                                  .done = advanced,
                                  .rest_us = 1000};

static void spread(enum news news)
{
    if (news & (NEWS_DUE | NEWS_NODES))
        db_job_request(&advancing);
    places_hear(news);
    claims_hear(news);
    view_hear(news);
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
    /* The reply that told of a lapse may be what the break lost. */
    bool out_of_touch = lease.renewal.lapsed || lease.reports_break;
    if (out_of_touch)
        db_job_request(&publishing);
    spread(out_of_touch ? NEWS_ALL : NEWS_WORK | NEWS_DUE);
}

static struct db_job renewing = {.name = "renew the lease",
                                 .thread = DB_THREAD_LEASE,
                                 .prepare = prepare_renewal,
                                 .work = renew,
                                 .done = renewed};

void cluster_publish(void)
{
    db_job_request(&publishing);
    db_job_request(&renewing);
}

static atomic_uint unread; /* not 0 while `mail` is on its way */

static void read_mail(struct message *message UNUSED)
{
    unsigned news = atomic_exchange(&unread, 0);
    if (!store)
        return;
    if (news & NEWS_BREAK) {
        lease.was_broken = true;
        db_job_request(&renewing);
        news = NEWS_ALL;
    }
    spread(news);
}

static void hear(enum news news)
{
    static struct message mail = {.deliver = read_mail};
    if (atomic_fetch_or(&unread, news) == 0)
        loop_post(&mail);
}

bool cluster_check_pool(const struct pool *pool, const struct executor_options *options, GError **error)
{
    return !pool->settings.durable || options->queue_capacity ||
           error_set(error, ERROR_INVALID, "in a cluster a durable executor needs a queueCapacity above 0");
}

bool cluster_start(bool (*notes_changed)(GHashTable *notes, int64_t asked_us), GError **error)
{
    store = engine_store();
    gather_offers();
    if (!publish(error) || !view_load(notes_changed, error)) {
        clear_offers();
        store = NULL;
        return false;
    }
    log_info("joined the cluster as %s", cluster_node_name());
    db_jobs_start();
    shared_listen(store, hear);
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
    places_close();
    report_close();
    view_close();
    clear_offers();
    store = NULL;
}
