/*
 * Requests whose handler has returned without a reply.
 * Suspending and resuming a connection costs three system calls, and most replies need only a flush. So a
 * request is first parked: libmicrohttpd keeps it among the ready and asks for the reply in each of its runs.
 * It may also close a parked connection, whose request then lives on as an orphan until it is answered.
 */
#include "http/exchange.h"
#include "http/mhd_loop.h"

/* Every run of libmicrohttpd visits all parked requests. */
#define PARKED_MAX 128

static unsigned count, parked;

void pending_keep(struct http_request *request)
{
    if (request->stage == STAGE_HANDLING) {
        connection_enter(request->connection, PHASE_HANDLED);
        request->stage = STAGE_PARKED;
        count++;
        parked++;
        /* Not suspended yet: resumed at this stage, a half-closed connection would be closed. */
        return;
    }
    if (parked > PARKED_MAX || clock_steady_us() - request->connection->since_us >= PARKED_US) {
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
    long_poll_interrupt(&request->poll);
}

static void free_orphan(struct message *message)
{
    struct http_request *request = CONTAINER_OF(message, struct http_request, free_later);
    g_free(request->connection);
    exchange_free(request);
}

void pending_end(struct http_request *request)
{
    count--;
    parked -= request->stage == STAGE_PARKED;
    if (request->stage == STAGE_SUSPENDED)
        MHD_resume_connection(request->handle);
    request->free_later.deliver = free_orphan;
    if (request->stage == STAGE_ORPHANED)
        loop_later(&request->free_later);
    else
        mhd_loop_soon();
}

unsigned pending_count(void)
{
    return count;
}

bool pending_any_parked(void)
{
    return parked;
}
