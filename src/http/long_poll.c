/* Requests that wait for long. libmicrohttpd neither times out a suspended one nor sees its client go. */
#include "base/error.h"
#include "http/exchange.h"

/* Each resume walks all suspended connections. */
#define LONG_POLLS_MAX 8192
/* Most waits are over sooner, and so never pay the two system calls of a watch. */
#define WATCH_AFTER_US (G_USEC_PER_SEC / 10)

static void watch_recent(struct timer *timer);

static GQueue recent, watched; /* of requests */
static struct timer watch_timer = {.fire = watch_recent};

void long_poll_end(struct long_poll *poll)
{
    if (!poll->queue)
        return;
    g_queue_unlink(g_steal_pointer(&poll->queue), &poll->link);
    poll->watch = sd_event_source_disable_unref(poll->watch);
}

void long_poll_interrupt(struct long_poll *poll)
{
    if (!poll->queue)
        return;
    long_poll_end(poll);
    poll->interrupt(poll->context);
}

static int on_client_gone(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t mask, void *context)
{
    long_poll_interrupt(context);
    return 0;
}

static void watch_recent(UNUSED struct timer *timer)
{
    for (GList *link; (link = g_queue_pop_head_link(&recent));) {
        struct http_request *request = link->data;
        request->poll.queue = &watched;
        g_queue_push_tail_link(&watched, link);
        /* Should this fail, the wait still ends when its time is up. */
        sd_event_add_io(loop_events(), &request->poll.watch, request->connection->fd, EPOLLRDHUP,
                        on_client_gone, &request->poll);
    }
}

bool http_hold(struct http_request *request, void (*on_interrupt)(void *context), void *context,
               GError **error)
{
    /* The last quarter of the connections stays free for requests that are quick. */
    unsigned limit = MIN(connections_limit() - connections_limit() / 4, LONG_POLLS_MAX);
    if (recent.length + watched.length >= limit)
        return error_set(error, ERROR_FULL,
                         "%u requests are waiting already; try again shortly, or leave out \"wait\"", limit);
    INVARIANT(!request->poll.queue);
    request->poll = (struct long_poll){{.data = request}, &recent, on_interrupt, context, NULL};
    g_queue_push_tail_link(&recent, &request->poll.link);
    if (!watch_timer.source)
        timer_start(&watch_timer, WATCH_AFTER_US);
    return true;
}

void long_polls_interrupt_all(void)
{
    timer_stop(&watch_timer);
    for (struct http_request *request; (request = g_queue_peek_head(recent.head ? &recent : &watched));)
        long_poll_interrupt(&request->poll);
}
