#include "base/outlet.h"

#include <signal.h>
#include <string.h>

#include "base/clock.h"

#define BACKLOG_MOST_BYTES ((size_t)1 << 20)
#define SEND_PATIENCE_US 10000
#define IMPATIENCE_US (INT64_C(5) * G_USEC_PER_SEC)

static void *serve(void *argument)
{
    struct outlet *outlet = argument;
    pthread_setname_np(pthread_self(), outlet->thread_name);
    for (;;) {
        pthread_mutex_lock(&outlet->lock);
        while (!outlet->backlog.head)
            pthread_cond_wait(&outlet->changed, &outlet->lock);
        g_autofree char *text = outlet->backlog.head->data;
        pthread_mutex_unlock(&outlet->lock);

        outlet->deliver(text);

        pthread_mutex_lock(&outlet->lock);
        g_queue_pop_head(&outlet->backlog);
        outlet->backlog_bytes -= strlen(text);
        size_t lost = outlet->backlog.head ? 0 : outlet->lost;
        outlet->lost -= lost;
        pthread_mutex_unlock(&outlet->lock);
        pthread_cond_broadcast(&outlet->changed);
        if (lost && outlet->report_loss)
            outlet->report_loss(lost);
    }
    return NULL;
}

void outlet_open(struct outlet *outlet)
{
    pthread_mutex_init(&outlet->lock, NULL);
    pthread_cond_init(&outlet->changed, NULL);
    sigset_t all;
    sigfillset(&all);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setsigmask_np(&attributes, &all);
    pthread_t thread;
    outlet->is_open = pthread_create(&thread, &attributes, serve, outlet) == 0;
    pthread_attr_destroy(&attributes);
}

static bool empties_within_locked(struct outlet *outlet, int64_t patience_us)
{
    struct timespec until = timespec_from_us(clock_steady_us() + patience_us);
    while (outlet->backlog.head &&
           pthread_cond_clockwait(&outlet->changed, &outlet->lock, CLOCK_MONOTONIC, &until) == 0)
        continue;
    return !outlet->backlog.head;
}

void outlet_send(struct outlet *outlet, const char *text)
{
    if (!outlet->is_open) {
        outlet->deliver(text);
        return;
    }
    pthread_mutex_lock(&outlet->lock);
    if (outlet->backlog_bytes < BACKLOG_MOST_BYTES) {
        outlet->backlog_bytes += strlen(text);
        g_queue_push_tail(&outlet->backlog, g_strdup(text));
        pthread_cond_broadcast(&outlet->changed);
    } else {
        outlet->lost++;
    }
    /* A reader that keeps up is waited for, so that a crash takes no last words with it. */
    if (clock_steady_us() >= outlet->impatient_until_us && !empties_within_locked(outlet, SEND_PATIENCE_US))
        outlet->impatient_until_us = clock_steady_us() + IMPATIENCE_US;
    pthread_mutex_unlock(&outlet->lock);
}

void outlet_flush(struct outlet *outlet)
{
    if (!outlet->is_open)
        return;
    pthread_mutex_lock(&outlet->lock);
    empties_within_locked(outlet, G_USEC_PER_SEC);
    pthread_mutex_unlock(&outlet->lock);
}
