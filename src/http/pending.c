/*
 * Suspending and resuming a connection costs three system calls, and most replies need only a flush. So a
 * request is first parked: libmicrohttpd keeps it among the ready and asks for the reply in each of its runs.
 * It may also close a parked connection, whose request then lives on as an orphan until it is answered.
 */
#include "http/pending.h"

#include "http/exchange.h"
#include "http/pump.h"

/* Each run visits them all. */
#define PARKED_MOST 128

static unsigned count, parked;

void pending_keep(struct http_request *request)
{
    if (request->stage == STAGE_HANDLING) {
        connection_enter(request->connection, PHASE_HANDLED);
        request->stage = STAGE_PARKED;
        count++;
        parked++;
        /* Suspended now, it would be read once resumed, and closed if its client had stopped sending. */
        return;
    }
    if (parked > PARKED_MOST || pump_now_us() - request->connection->since_us >= PARKED_US) {
        request->stage = STAGE_SUSPENDED;
        parked--;
        MHD_suspend_connection(request->handle);
    }
}

void pending_orphan(struct http_request *request)
{
    parked--;
    request->stage = STAGE_ORPHANED;
    request->connection = g_memdup2(request->connection, sizeof *request->connection);
    request->connection->phase = PHASE_EVICTED;
    request->handle = NULL;
    request->method = request->match.route->method;
    request->head = (struct head){0};
    hold_hurry(&request->hold);
}

static void bury(struct message *message)
{
    struct http_request *request = CONTAINER_OF(message, struct http_request, burial);
    g_free(request->connection);
    exchange_clear(request);
    g_free(request);
}

void pending_end(struct http_request *request)
{
    count--;
    parked -= request->stage == STAGE_PARKED;
    if (request->stage == STAGE_SUSPENDED)
        MHD_resume_connection(request->handle);
    request->burial.deliver = bury;
    if (request->stage == STAGE_ORPHANED)
        loop_later(&request->burial);
    else
        pump_soon();
}

unsigned pending_count(void)
{
    return count;
}

bool pending_any_parked(void)
{
    return parked;
}
