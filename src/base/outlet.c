#include "base/outlet.h"

#include <stdatomic.h>

#include "base/clock.h"

#define BACKLOG_BYTES_MAX ((size_t)1 << 20)
#define SEND_TIMEOUT_US 10000
#define STALLED_US (INT64_C(5) * G_USEC_PER_SEC)

struct queued_text {
    struct errand errand;
    struct outlet *outlet;
    char text[];
};

static void write_text(struct errand *errand)
{
    g_autofree struct queued_text *queued = CONTAINER_OF(errand, struct queued_text, errand);
    struct outlet *outlet = queued->outlet;
    outlet->deliver(queued->text);
    outlet->backlog_bytes -= strlen(queued->text);
    if (!outlet->backlog_bytes && outlet->lost && outlet->report_loss)
        outlet->report_loss(atomic_exchange(&outlet->lost, 0));
}

void outlet_open(struct outlet *outlet)
{
    outlet->queue = (struct work_queue)WORK_QUEUE(outlet->thread_name, 1);
    work_queue_start(&outlet->queue);
}

void outlet_send(struct outlet *outlet, const char *text)
{
    if (!outlet->queue.threads_max) {
        outlet->deliver(text);
        return;
    }
    if (outlet->backlog_bytes >= BACKLOG_BYTES_MAX) {
        outlet->lost++;
        return;
    }
    size_t length = strlen(text);
    struct queued_text *queued = g_malloc(sizeof *queued + length + 1);
    *queued = (struct queued_text){{.work = write_text}, outlet};
    memcpy(queued->text, text, length + 1);
    outlet->backlog_bytes += length;
    work_queue_add(&outlet->queue, &queued->errand);
    /* Waiting for a reader that keeps up means that a crash loses none of the last lines. */
    if (clock_steady_us() >= outlet->stalled_until_us && !work_queue_drain(&outlet->queue, SEND_TIMEOUT_US))
        outlet->stalled_until_us = clock_steady_us() + STALLED_US;
}

void outlet_flush(struct outlet *outlet)
{
    if (outlet->queue.threads_max)
        work_queue_drain(&outlet->queue, G_USEC_PER_SEC);
}
