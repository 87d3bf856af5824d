#include "http/hold.h"

#include "base/error.h"
#include "base/loop.h"
#include "http/exchange.h"

/* Each resume walks all suspended connections. */
#define HOLDS_MAX 8192
/* Most waits are over sooner, and so never pay the two system calls of a watch. */
#define WATCH_AFTER_US (G_USEC_PER_SEC / 10)

static void watch_recent(struct timer *timer);

static GQueue recent, watched; /* of requests */
static struct timer watch_timer = {.fire = watch_recent};

void hold_end(struct hold *hold)
{
    if (!hold->queue)
        return;
    g_queue_unlink(g_steal_pointer(&hold->queue), &hold->link);
    hold->watch = sd_event_source_disable_unref(hold->watch);
}

void hold_hurry(struct hold *hold)
{
    if (!hold->queue)
        return;
    hold_end(hold);
    hold->hurry(hold->context);
}

static int on_client_gone(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t mask, void *context)
{
    hold_hurry(context);
    return 0;
}

static void watch_recent(UNUSED struct timer *timer)
{
    for (GList *link; (link = g_queue_pop_head_link(&recent));) {
        struct http_request *request = link->data;
        request->hold.queue = &watched;
        g_queue_push_tail_link(&watched, link);
        /* Should this fail, the wait still ends when its time is up. */
        sd_event_add_io(loop_events(), &request->hold.watch, request->connection->fd, EPOLLRDHUP,
                        on_client_gone, &request->hold);
    }
}

bool http_hold(struct http_request *request, void (*on_hurry)(void *context), void *context, GError **error)
{
    /* The last quarter of the connections stays free for requests that are quick. */
    unsigned limit = MIN(connections_limit() - connections_limit() / 4, HOLDS_MAX);
    if (recent.length + watched.length >= limit)
        return error_set(error, ERROR_FULL,
                         "%u requests are waiting already; try again shortly, or leave out \"wait\"", limit);
    INVARIANT(!request->hold.queue);
    request->hold = (struct hold){{.data = request}, &recent, on_hurry, context, NULL};
    g_queue_push_tail_link(&recent, &request->hold.link);
    if (!watch_timer.source)
        timer_start(&watch_timer, WATCH_AFTER_US);
    return true;
}

void holds_hurry_all(void)
{
    timer_stop(&watch_timer);
    for (struct http_request *request; (request = g_queue_peek_head(recent.head ? &recent : &watched));)
        hold_hurry(&request->hold);
}
