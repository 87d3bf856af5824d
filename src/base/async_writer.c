#include "base/async_writer.h"

#include <stdatomic.h>

#include "base/clock.h"

#define BACKLOG_BYTES_MAX ((size_t)1 << 20)
#define SEND_TIMEOUT_US 10000
#define STALLED_US (INT64_C(5) * G_USEC_PER_SEC)

struct queued_text {
    struct async_work async;
    struct async_writer *writer;
    char text[];
};

static void write_text(struct async_work *async)
{
    g_autofree struct queued_text *queued = CONTAINER_OF(async, struct queued_text, async);
    struct async_writer *writer = queued->writer;
    writer->deliver(queued->text);
    writer->backlog_bytes -= strlen(queued->text);
    if (!writer->backlog_bytes && writer->lost && writer->report_loss)
        writer->report_loss(atomic_exchange(&writer->lost, 0));
}

void async_writer_open(struct async_writer *writer)
{
    writer->queue = (struct work_queue)WORK_QUEUE(writer->thread_name, 1);
    work_queue_start(&writer->queue);
}

void async_writer_send(struct async_writer *writer, const char *text)
{
    if (!writer->queue.threads_max) {
        writer->deliver(text);
        return;
    }
    if (writer->backlog_bytes >= BACKLOG_BYTES_MAX) {
        writer->lost++;
        return;
    }
    size_t length = strlen(text);
    struct queued_text *queued = g_malloc(sizeof *queued + length + 1);
    *queued = (struct queued_text){{.work = write_text}, writer};
    memcpy(queued->text, text, length + 1);
    writer->backlog_bytes += length;
    work_queue_add(&writer->queue, &queued->async);
    /* Waiting for a reader that keeps up means that a crash loses none of the last lines. */
    if (clock_steady_us() >= writer->stalled_until_us && !work_queue_drain(&writer->queue, SEND_TIMEOUT_US))
        writer->stalled_until_us = clock_steady_us() + STALLED_US;
}

void async_writer_flush(struct async_writer *writer)
{
    if (writer->queue.threads_max)
        work_queue_drain(&writer->queue, G_USEC_PER_SEC);
}
