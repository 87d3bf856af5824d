/*
 * Texts for a reader that may stall, such as a paused terminal or a busy service manager. A thread of the
 * outlet's own delivers them in order, so that the reader can hold up nobody else.
 */
#pragma once

#include <pthread.h>

#include "base/base.h"

/* Set the first three. Until it is opened, or if no thread can be had, senders deliver for themselves. */
struct outlet {
    const char *thread_name;
    void (*deliver)(const char *text);
    void (*report_loss)(size_t texts); /* once the reader has caught up; may send, or be NULL */

    bool is_open;
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    GQueue backlog; /* its head stays in it while it is being delivered */
    size_t backlog_bytes;
    size_t lost;
    int64_t impatient_until_us;
};

/* Before other threads use it. */
void outlet_open(struct outlet *outlet);
/* Any thread. Past a megabyte of backlog the text is dropped and counted. */
void outlet_send(struct outlet *outlet, const char *text);
/* For the end of the process: gives the reader a second to catch up. */
void outlet_flush(struct outlet *outlet);
