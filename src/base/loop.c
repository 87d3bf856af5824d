#include "base/loop.h"

#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

static sd_event *events;
static sd_event_source *doorbell_source;
/* Never closed: a thread that could not be stopped may still post. */
static int doorbell = -1;
static _Atomic(struct message *) posted; /* newest first */
static struct message *later_head, **later_tail = &later_head;

static int on_doorbell(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t mask,
                       UNUSED void *context)
{
    struct message *oldest = NULL;
    for (struct message *message = atomic_exchange(&posted, NULL), *next; message; message = next) {
        next = message->next;
        message->next = oldest;
        oldest = message;
    }
    for (struct message *message = oldest, *next; message; message = next) {
        next = message->next;
        message->deliver(message);
    }
    return 0;
}

void loop_open(void)
{
    if (doorbell < 0)
        doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    INVARIANT(doorbell >= 0 && sd_event_new(&events) >= 0);
    /* Edge-triggered, so the counter need never be read. */
    INVARIANT(sd_event_add_io(events, &doorbell_source, doorbell, EPOLLIN | EPOLLET, on_doorbell, NULL) >= 0);
}

void loop_close(void)
{
    doorbell_source = sd_event_source_unref(doorbell_source);
    events = sd_event_unref(events);
}

sd_event *loop_events(void)
{
    return events;
}

static bool deliver_later(void)
{
    bool any = later_head;
    while (later_head) {
        struct message *message = later_head;
        later_head = message->next;
        if (!later_head)
            later_tail = &later_head;
        message->pending = false;
        message->deliver(message);
    }
    return any;
}

bool loop_turn(int64_t timeout_us)
{
    if (deliver_later())
        return true;
    int handled = sd_event_run(events, (uint64_t)timeout_us);
    INVARIANT(handled >= 0);
    deliver_later();
    return handled;
}

void loop_post(struct message *message)
{
    struct message *newest = atomic_load_explicit(&posted, memory_order_relaxed);
    do
        message->next = newest;
    while (!atomic_compare_exchange_weak(&posted, &newest, message));
    if (!newest)
        eventfd_write(doorbell, 1);
}

void loop_later(struct message *message)
{
    if (message->pending)
        return;
    message->pending = true;
    message->next = NULL;
    *later_tail = message;
    later_tail = &message->next;
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    struct timer *timer = context;
    timer_stop(timer);
    timer->fire(timer);
    return 0;
}

static void timer_set(struct timer *timer, clockid_t clock, int64_t at_us)
{
    /* sd-event would otherwise fire up to 250 ms late. */
    const uint64_t accuracy_us = 100;
    timer_stop(timer);
    INVARIANT(sd_event_add_time(events, &timer->source, clock, MAX(at_us, 0), accuracy_us, on_timer, timer) >=
              0);
}

void timer_start(struct timer *timer, int64_t delay_us)
{
    timer_set(timer, CLOCK_MONOTONIC, g_get_monotonic_time() + delay_us);
}

void timer_start_at(struct timer *timer, int64_t wall_ms)
{
    timer_set(timer, CLOCK_REALTIME, wall_ms * 1000);
}

void timer_stop(struct timer *timer)
{
    if (timer->source)
        timer->source = sd_event_source_disable_unref(timer->source);
}
