/* Writes texts in order on a thread of its own, so that a stalled reader blocks nobody. */
#pragma once

#include "base/work_queue.h"

/* Set the first three. Until it is opened, senders write for themselves. */
struct async_writer {
    const char *thread_name;
    void (*deliver)(const char *text);
    void (*report_loss)(size_t texts); /* once the reader has caught up; may send, or be NULL */

    struct work_queue queue;
    _Atomic size_t backlog_bytes, lost;
    _Atomic int64_t stalled_until_us;
};

/* Before other threads use it. */
void async_writer_open(struct async_writer *writer);
/* Any thread. Past a megabyte of backlog the text is dropped and counted. */
void async_writer_send(struct async_writer *writer, const char *text);
/* For the end of the process: gives the reader a second to catch up. */
void async_writer_flush(struct async_writer *writer);
