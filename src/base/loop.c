/*
 * Timers bound the loop's sleep instead of using sd-event's timerfd. Nearly every timer guards a wait that
 * ends first, so starting and stopping one must cost no system call. And libfaketime, with which users test
 * their schedules, corrupts the times that timerfd_settime is given.
 */
#include "base/loop.h"

#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/sorted_set.h"

#define STREAM_POLL_US 1000
#define LONGEST_WALL_SLEEP_US 10000000

static sd_event *events;
static sd_event_source *wakeup_source;
/* Never closed: a thread that could not be stopped may still post. */
static int wakeup = -1;
static _Atomic(struct message *) posted; /* newest first */
static atomic_bool wakeup_sent;
/* While a stream is watched, a wake-up is on its way or stream_timer runs, so a post needs none. */
static atomic_bool stream_watched, stream_flows;
static struct message *later_head, **later_tail = &later_head;

static int compare_timers(const void *a, const void *b)
{
    const struct timer *first = a, *second = b;
    return COMPARE(first->at_us, second->at_us) ?: COMPARE(first, second);
}

static struct sorted_set steady = {.compare = compare_timers}, wall = {.compare = compare_timers};

static void timer_set(struct timer *timer, struct sorted_set *clock, int64_t at_us)
{
    timer_stop(timer);
    timer->at_us = at_us;
    timer->source = clock;
    sorted_set_add(clock, timer);
}

void timer_start(struct timer *timer, int64_t delay_us)
{
    timer_set(timer, &steady, clock_steady_us() + MAX(delay_us, 0));
}

void timer_start_at(struct timer *timer, int64_t wall_ms)
{
    timer_set(timer, &wall, MAX(wall_ms * 1000, g_get_real_time()));
}

void timer_stop(struct timer *timer)
{
    if (timer->source)
        sorted_set_remove(g_steal_pointer(&timer->source), timer);
}

/* How long the loop may sleep; UINT64_MAX if no timer runs. */
static uint64_t timers_next_us(void)
{
    const struct timer *timer = sorted_set_first(&steady);
    uint64_t next_us = timer ? (uint64_t)MAX(timer->at_us - clock_steady_us(), 0) : UINT64_MAX;
    if ((timer = sorted_set_first(&wall)))
        next_us = MIN(next_us, (uint64_t)CLAMP(timer->at_us - g_get_real_time(), 0, LONGEST_WALL_SLEEP_US));
    return next_us;
}

/* Strictly before, so that a timer which starts itself again with no delay waits for the next turn. */
static void fire_before(struct sorted_set *clock, int64_t now_us)
{
    for (struct timer *timer; (timer = sorted_set_first(clock)) && timer->at_us < now_us;) {
        timer_stop(timer);
        timer->fire(timer);
    }
}

static void timers_fire(void)
{
    if (steady.length)
        fire_before(&steady, clock_steady_us());
    if (wall.length)
        fire_before(&wall, g_get_real_time());
}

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

static void poll_stream(struct timer *timer)
{
    if (atomic_exchange(&stream_flows, false))
        timer_start(timer, STREAM_POLL_US);
    else
        stream_watched = false;
    deliver_posted();
}

static struct timer stream_timer = {.fire = poll_stream};

static int on_wakeup(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t mask,
                     UNUSED void *context)
{
    wakeup_sent = false;
    if (stream_watched && !stream_timer.source)
        timer_start(&stream_timer, STREAM_POLL_US);
    deliver_posted();
    return 0;
}

void loop_open(void)
{
    if (wakeup < 0)
        wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    INVARIANT(wakeup >= 0 && sd_event_new(&events) >= 0);
    /* Edge-triggered, so the counter need never be read. */
    INVARIANT(sd_event_add_io(events, &wakeup_source, wakeup, EPOLLIN | EPOLLET, on_wakeup, NULL) >= 0);
}

void loop_close(void)
{
    timer_stop(&stream_timer);
    wakeup_sent = stream_watched = false;
    wakeup_source = sd_event_source_unref(wakeup_source);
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

static void wake_loop(void)
{
    if (!wakeup_sent && !atomic_exchange(&wakeup_sent, true))
        eventfd_write(wakeup, 1);
}

void loop_post(struct message *message)
{
    push(message);
    wake_loop();
}

void loop_ask(struct blocking_call *call, void (*deliver)(struct message *))
{
    sem_init(&call->answered, 0, 0);
    call->message.deliver = deliver;
    loop_post(&call->message);
    while (sem_wait(&call->answered) != 0)
        continue;
    sem_destroy(&call->answered);
}

void loop_answer(struct blocking_call *call)
{
    sem_post(&call->answered);
}

void loop_post_in_stream(struct message *message)
{
    push(message);
    if (!stream_flows)
        stream_flows = true;
    if (!stream_watched && !atomic_exchange(&stream_watched, true))
        wake_loop();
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
