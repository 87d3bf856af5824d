/*
 * Timers bound the loop's sleep instead of using sd-event's timerfd. Nearly every timer guards a wait that
 * ends first, so starting and stopping one must cost no system call. And libfaketime, with which users test
 * their schedules, corrupts the times that timerfd_settime is given.
 */
#include "base/timers.h"

#include "base/clock.h"
#include "base/loop.h"
#include "base/sorted_set.h"

#define LONGEST_WALL_SLEEP_US 10000000

static int compare_timers(const void *a, const void *b)
{
    const struct timer *first = a, *second = b;
    if (first->at_us != second->at_us)
        return first->at_us < second->at_us ? -1 : 1;
    return (first > second) - (first < second);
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

uint64_t timers_next_us(void)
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

void timers_fire(void)
{
    if (steady.length)
        fire_before(&steady, clock_steady_us());
    if (wall.length)
        fire_before(&wall, g_get_real_time());
}
