#include "base/loop.h"

#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/timers.h"

#define STREAM_LOOK_US 1000

static sd_event *events;
static sd_event_source *doorbell_source;
/* Never closed: a thread that could not be stopped may still post. */
static int doorbell = -1;
static _Atomic(struct message *) posted; /* newest first */
static atomic_bool rung;
/* While a stream is watched, the loop has been rung or its timer runs, so it will look unasked. */
static atomic_bool stream_watched, stream_flows;
static struct message *later_head, **later_tail = &later_head;

static void deliver_posted(void)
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
}

static void look_again(struct timer *timer)
{
    if (atomic_exchange(&stream_flows, false))
        timer_start(timer, STREAM_LOOK_US);
    else
        stream_watched = false;
    deliver_posted();
}

static struct timer stream_timer = {.fire = look_again};

static int on_doorbell(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t mask,
                       UNUSED void *context)
{
    rung = false;
    if (stream_watched && !stream_timer.source)
        timer_start(&stream_timer, STREAM_LOOK_US);
    deliver_posted();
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
    timer_stop(&stream_timer);
    rung = stream_watched = false;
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
    uint64_t next_timer_us = timers_next_us();
    int handled = sd_event_run(events, MIN((uint64_t)timeout_us, next_timer_us));
    INVARIANT(handled >= 0);
    timers_fire();
    deliver_later();
    return handled || next_timer_us < (uint64_t)timeout_us;
}

bool loop_turn_while(bool (*busy)(void), int64_t timeout_us)
{
    int64_t deadline_us = clock_steady_us() + timeout_us;
    while (busy()) {
        int64_t left_us = deadline_us - clock_steady_us();
        if (left_us <= 0)
            return false;
        loop_turn(left_us);
    }
    return true;
}

static void push(struct message *message)
{
    struct message *newest = atomic_load_explicit(&posted, memory_order_relaxed);
    do
        message->next = newest;
    while (!atomic_compare_exchange_weak(&posted, &newest, message));
}

static void ring(void)
{
    if (!rung && !atomic_exchange(&rung, true))
        eventfd_write(doorbell, 1);
}

void loop_post(struct message *message)
{
    push(message);
    ring();
}

void loop_post_in_stream(struct message *message)
{
    push(message);
    if (!stream_flows)
        stream_flows = true;
    if (!stream_watched && !atomic_exchange(&stream_watched, true))
        ring();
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
