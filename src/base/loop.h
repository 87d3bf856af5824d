/* The daemon's one event loop. Everything here is for the loop's thread unless it says otherwise. */
#pragma once

#include <semaphore.h>
#include <systemd/sd-event.h>

#include "base/base.h"

void loop_open(void);
void loop_close(void);
sd_event *loop_events(void);

/* Waits for one event and handles it, then the calls left for later. Returns false if none came in time. */
bool loop_turn(int64_t timeout_us /* -1: no limit */);

/* Turns the loop while `busy` holds. False if the time ran out first. */
bool loop_turn_while(bool (*busy)(void), int64_t timeout_us);

/* A call to make on the loop's thread. Embed it; CONTAINER_OF leads back. */
struct message {
    void (*deliver)(struct message *);
    struct message *next;
    bool pending;
};

/* Any thread. Delivered in order; many messages together cost one wake-up. Post again only after delivery. */
void loop_post(struct message *message);
/* For a message that others will follow at once: delivery may wait a millisecond, to save wake-ups. */
void loop_post_in_stream(struct message *message);
/* Delivers at the end of this turn, with no system call. Harmless while it is already pending. */
void loop_later(struct message *message);

/* A message whose sender sleeps until it is answered, so it can live on that thread's stack. */
struct blocking_call {
    struct message message;
    sem_t answered;
};

/* Any thread but the loop's. Posts `deliver`, and returns after loop_answer. */
void loop_ask(struct blocking_call *call, void (*deliver)(struct message *));
void loop_answer(struct blocking_call *call);

/* Zero it and set `fire`. It may be started again, or stopped and freed, from inside `fire`. */
struct timer {
    void (*fire)(struct timer *);
    struct sorted_set *source; /* the clock that it waits on; NULL unless it is running */
    int64_t at_us;
};

void timer_start(struct timer *timer, int64_t delay_us);
/* Follows the wall clock through steps, within ten seconds. */
void timer_start_at(struct timer *timer, int64_t wall_ms);
void timer_stop(struct timer *timer);

/* Blocking work, kept off the loop: `work` runs on a helper thread, then `done` on the loop. */
struct async_work {
    void (*work)(struct async_work *);
    void (*done)(struct async_work *); /* if it is NULL, `work` may free the object */
    struct message back;
    unsigned *pending; /* NULL, or a count that goes down just before `done` */
};

/* Shared queues, each with its own threads. See also work_queue.h. */
enum shared_queue { QUEUE_QUICK, QUEUE_SLOW, QUEUE_SPAWN };
void async_work_start(struct async_work *async, enum shared_queue queue);
