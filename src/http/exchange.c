/*
 * BEGUN      The request line has come.
 * READING    The headers have been checked, and the body is collected or, after a refusal, discarded.
 * HANDLING   A packed body is unpacked, and the route's handler runs.
 * PARKED, SUSPENDED, ORPHANED  It returned without a reply, and the request lives on.
 * ANSWERED   The response is sent from libmicrohttpd's next call; the request is freed when that is done.
 *
 * libmicrohttpd takes a response only before the body, which closes the connection, or after all of it.
 */
#include "http/exchange.h"

#include <string.h>

#include "base/block_cache.h"
#include "base/error.h"
#include "base/log.h"

#define LOGGER "taskd.audit"
#define PROGRESS_BYTES 65536
#define DISCARD_US (INT64_C(5) * G_USEC_PER_SEC)
#define FLUSH_US (INT64_C(2) * G_USEC_PER_SEC)

static struct finishing {
    bool closes_connections;
    bool begun;
    bool awaits_readers; /* clients that have yet to read their answers */
    void (*ended)(void);
    struct timer timeout;
    struct message check;
} finishing;
static unsigned answered_count;

/* A request ends with its target twice over: as it came, and decoded. */
#define SHORT_TARGET_BYTES 256
static struct block_cache short_requests = {sizeof(struct http_request) + 2 * SHORT_TARGET_BYTES,
                                            .limit = 128};

#define HEADER(name, member, single)                                  \
    {                                                                 \
        name, sizeof(name) - 1, offsetof(struct head, member), single \
    }
static const struct known_header {
    const char *name;
    size_t length;
    size_t offset;
    bool single;
} known_headers[] = {
    HEADER("Host", host, true),
    HEADER("Content-Length", content_length, true),
    HEADER("Transfer-Encoding", transfer_encoding, true),
    HEADER("Content-Encoding", content_encoding, false),
    HEADER("Authorization", authorization, true),
    HEADER("Origin", origin, true),
    HEADER("Sec-Fetch-Site", fetch_site, true),
    HEADER("Sec-Fetch-Mode", fetch_mode, false),
    HEADER("X-Requested-With", requested_with, false),
    HEADER("Forwarded", forwarded, false),
    HEADER("X-Forwarded-For", forwarded, false),
};

static enum MHD_Result on_header(void *context, UNUSED enum MHD_ValueKind kind, const char *name,
                                 size_t length, const char *value, UNUSED size_t value_length)
{
    struct head *head = context;
    head->malformed |= length && g_ascii_isspace(name[length - 1]);
    for (const struct known_header *known = known_headers;
         known < known_headers + G_N_ELEMENTS(known_headers); known++) {
        if (known->length != length || strcasecmp(known->name, name) != 0)
            continue;
        const char **slot = &G_STRUCT_MEMBER(const char *, head, known->offset);
        if (*slot && known->single && strcmp(*slot, value) != 0)
            head->repeated = known->name;
        *slot = value;
        head->content_encoding_count += slot == &head->content_encoding;
        break;
    }
    return MHD_YES;
}

/* Refuses headers that a proxy in front could have read another way. */
static bool head_check(const struct head *head, GError **error)
{
    if (head->malformed)
        return error_set(error, ERROR_INVALID, "a header has a blank before its colon; remove it");
    if (head->repeated)
        return error_set(error, ERROR_INVALID, "the header %s is given twice; give it once", head->repeated);
    if (head->transfer_encoding &&
        (head->content_length || g_ascii_strcasecmp(head->transfer_encoding, "chunked") != 0))
        return error_set(error, ERROR_INVALID,
                         "send either Content-Length or Transfer-Encoding: chunked, and no other encoding");
    return true;
}

/* 0 for a chunked body. */
static uint64_t head_declared_bytes(const struct head *head)
{
    /* libmicrohttpd has already refused one that is not a number. */
    return head->content_length ? g_ascii_strtoull(head->content_length, NULL, 10) : 0;
}

static bool head_has_body(const struct head *head)
{
    return head->transfer_encoding || head_declared_bytes(head);
}

/* Refuses a body in a content encoding other than gzip. */
static bool head_check_encoding(const struct head *head, bool *is_gzip, GError **error)
{
    if (!head->content_encoding || !head_has_body(head))
        return true;
    g_autofree char *name = g_strstrip(g_ascii_strdown(head->content_encoding, -1));
    *is_gzip = strcmp(name, "gzip") == 0 || strcmp(name, "x-gzip") == 0;
    if (head->content_encoding_count == 1 && (*is_gzip || !*name || strcmp(name, "identity") == 0))
        return true;
    return error_set(error, ERROR_UNSUPPORTED,
                     "the only Content-Encoding that taskd unpacks is gzip, applied once; to pass packed "
                     "bytes to the task as they are, leave out the header");
}

/* Requests that wait for long. libmicrohttpd neither times out a suspended one nor sees its client go. */

/* Each resume walks all suspended connections. */
#define LONG_POLLS_MAX 8192
/* Most waits are over sooner, and so never pay the two system calls of a watch. */
#define WATCH_AFTER_US (G_USEC_PER_SEC / 10)

static void watch_recent(struct timer *timer);

static GQueue recent, watched; /* of requests */
static struct timer watch_timer = {.fire = watch_recent};

static void long_poll_end(struct long_poll *poll)
{
    if (!poll->queue)
        return;
    g_queue_unlink(g_steal_pointer(&poll->queue), &poll->link);
    poll->watch = sd_event_source_disable_unref(poll->watch);
}

static void long_poll_interrupt(struct long_poll *poll)
{
    if (!poll->queue)
        return;
    long_poll_end(poll);
    poll->interrupt(poll->context);
}

static int on_client_gone(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t mask, void *context)
{
    long_poll_interrupt(context);
    return 0;
}

static void watch_recent(UNUSED struct timer *timer)
{
    for (GList *link; (link = g_queue_pop_head_link(&recent));) {
        struct http_request *request = link->data;
        request->poll.queue = &watched;
        g_queue_push_tail_link(&watched, link);
        /* Should this fail, the wait still ends when its time is up. */
        sd_event_add_io(loop_events(), &request->poll.watch, request->connection->fd, EPOLLRDHUP,
                        on_client_gone, &request->poll);
    }
}

bool http_begin_long_poll(struct http_request *request, void (*on_interrupt)(void *context), void *context,
                          GError **error)
{
    /* The last quarter of the connections stays free for requests that are quick. */
    unsigned limit = MIN(connections_limit() - connections_limit() / 4, LONG_POLLS_MAX);
    if (recent.length + watched.length >= limit)
        return error_set(error, ERROR_FULL,
                         "%u requests are waiting already; try again shortly, or leave out \"wait\"", limit);
    INVARIANT(!request->poll.queue);
    request->poll = (struct long_poll){{.data = request}, &recent, on_interrupt, context, NULL};
    g_queue_push_tail_link(&recent, &request->poll.link);
    if (!watch_timer.source)
        timer_start(&watch_timer, WATCH_AFTER_US);
    return true;
}

void long_polls_interrupt_all(void)
{
    timer_stop(&watch_timer);
    for (struct http_request *request; (request = g_queue_peek_head(recent.head ? &recent : &watched));)
        long_poll_interrupt(&request->poll);
}

/*
 * Requests whose handler has returned without a reply.
 * Suspending and resuming a connection costs three system calls, and most replies need only a flush. So a
 * request is first parked: libmicrohttpd keeps it among the ready and asks for the reply in each of its runs.
 * It may also close a parked connection, whose request then lives on as an orphan until it is answered.
 */

/* Every run of libmicrohttpd visits all parked requests. */
#define PARKED_MAX 128

static unsigned pending_count, parked;

/* For when libmicrohttpd asks for a reply that is not there yet. */
static void pending_keep(struct http_request *request)
{
    if (request->stage == STAGE_HANDLING) {
        connection_enter(request->connection, PHASE_HANDLED);
        request->stage = STAGE_PARKED;
        pending_count++;
        parked++;
        /* Not suspended yet: resumed at this stage, a half-closed connection would be closed. */
        return;
    }
    if (parked > PARKED_MAX || mhd_loop_now_us() - request->connection->since_us >= PARKED_US) {
        request->stage = STAGE_SUSPENDED;
        parked--;
        MHD_suspend_connection(request->handle);
    }
}

/* For when its connection is being closed. */
static void pending_orphan(struct http_request *request)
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

static void exchange_free(struct http_request *request)
{
    INVARIANT(request->stage != STAGE_SUSPENDED);
    answered_count -= request->stage == STAGE_ANSWERED;
    body_clear(&request->body);
    bodies_forget_reply(request->counted_reply_bytes);
    if (request->response)
        MHD_destroy_response(request->response);
    g_clear_error(&request->refusal);
    cJSON_Delete(request->json);
    g_free(request->change);
    g_slist_free_full(request->overflow, g_free);
    if (strlen(request->raw) < SHORT_TARGET_BYTES)
        block_cache_return(&short_requests, request);
    else
        g_free(request);
    if (finishing.begun)
        loop_later(&finishing.check);
}

static void free_orphan(struct message *message)
{
    struct http_request *request = CONTAINER_OF(message, struct http_request, free_later);
    g_free(request->connection);
    exchange_free(request);
}

static void pending_end(struct http_request *request)
{
    pending_count--;
    parked -= request->stage == STAGE_PARKED;
    if (request->stage == STAGE_SUSPENDED)
        MHD_resume_connection(request->handle);
    request->free_later.deliver = free_orphan;
    if (request->stage == STAGE_ORPHANED)
        loop_later(&request->free_later);
    else
        mhd_loop_soon();
}

bool pending_any_parked(void)
{
    return parked;
}

/* From the request line to the answer. */

static void check_finished(UNUSED struct message *message)
{
    if (finishing.ended && !pending_count && !(answered_count && finishing.awaits_readers))
        g_steal_pointer (&finishing.ended)();
}

static void stop_awaiting_readers(UNUSED struct timer *timer)
{
    finishing.awaits_readers = false;
    check_finished(NULL);
}

void exchanges_end_keep_alive(void)
{
    finishing.closes_connections = true;
}

void exchanges_finish(void (*ended)(void))
{
    finishing.closes_connections = finishing.begun = finishing.awaits_readers = true;
    finishing.ended = ended;
    finishing.timeout.fire = stop_awaiting_readers;
    finishing.check.deliver = check_finished;
    timer_start(&finishing.timeout, FLUSH_US);
    long_polls_interrupt_all();
    loop_later(&finishing.check);
}

void exchanges_reset(void)
{
    timer_stop(&finishing.timeout);
    finishing.closes_connections = finishing.begun = false;
    finishing.ended = NULL;
}

void *exchange_begin(UNUSED void *context, const char *target, struct MHD_Connection *handle)
{
    struct connection *connection =
        MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    exchange_end(connection);
    size_t size = strlen(target) + 1;
    struct http_request *request =
        size <= SHORT_TARGET_BYTES ? block_cache_take(&short_requests) : g_malloc(sizeof *request + 2 * size);
    memset(request, 0, offsetof(struct http_request, options));
    request->connection = connection;
    request->handle = handle;
    memcpy(request->raw, target, size);
    request->decoded = memcpy(request->raw + size, target, size);

    connection->request = request;
    connection->may_send_more = true;
    if (connection->phase != PHASE_HEADERS)
        connection_enter(connection, PHASE_HEADERS);
    return request;
}

void exchange_end(struct connection *connection)
{
    struct http_request *request = g_steal_pointer(&connection->request);
    if (!request)
        return;
    if (request->stage == STAGE_PARKED)
        pending_orphan(request);
    else
        exchange_free(request);
    connection_enter(connection, PHASE_IDLE);
    mhd_loop_expect_more();
}

void exchange_completed(UNUSED void *context, UNUSED struct MHD_Connection *handle, void **request_context,
                        UNUSED enum MHD_RequestTerminationCode code)
{
    struct http_request *request = g_steal_pointer(request_context);
    if (request)
        exchange_end(request->connection);
}

static void log_outcome(const struct http_request *request)
{
    const struct route *route = request->match.route;
    bool changed = route && !route->unlogged && request->status < 400 && strcmp(route->method, "GET") != 0;
    bool denied = request->status == 401 || request->status == 403;
    if (!changed && !(denied && log_enabled(LOGGER, LEVEL_DEBUG)))
        return;
    g_autofree char *who = access_describe(&request->identity.caller, &request->connection->peer);
    log_write(LOGGER, changed ? LEVEL_INFO : LEVEL_DEBUG, NULL, "%s: %s %s answered %u%s%s", who,
              request->method, request->raw, request->status, request->change ? ": " : "",
              request->change ? request->change : "");
}

void exchange_answer(struct http_request *request, unsigned status, struct MHD_Response *response)
{
    INVARIANT(request->stage != STAGE_ANSWERED);
    request->status = status;
    request->response = response;
    if (response && finishing.closes_connections)
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
    log_outcome(request);
    long_poll_end(&request->poll);
    connection_enter(request->connection, PHASE_TRANSFERRING);
    if (request->stage > STAGE_HANDLING) {
        pending_end(request);
        if (finishing.begun)
            loop_later(&finishing.check);
    }
    request->stage = STAGE_ANSWERED;
    answered_count++;
}

bool exchange_suspend_reply(struct http_request *request)
{
    if (finishing.begun)
        return false;
    pending_count++;
    connection_enter(request->connection, PHASE_HANDLED);
    MHD_suspend_connection(request->handle);
    return true;
}

void exchange_resume_reply(struct http_request *request)
{
    pending_count--;
    connection_enter(request->connection, PHASE_TRANSFERRING);
    MHD_resume_connection(request->handle);
    mhd_loop_soon();
    if (finishing.begun)
        loop_later(&finishing.check);
}

void exchange_refuse_body(struct http_request *request, GError *error)
{
    body_clear(&request->body);
    request->refusal = error;
    request->refused_at_us = clock_steady_us();
}

/* If this passes and finds no route, the request is for a path or a method that does not exist. */
static bool check_head(struct http_request *request, GError **error)
{
    MHD_get_connection_values_n(request->handle, MHD_HEADER_KIND, on_header, &request->head);
    char *path = request->decoded;
    if (!head_check(&request->head, error) || !target_take_host(&path, &request->head.host, error) ||
        !access_identify(&request->head, &request->connection->peer, &request->identity, error) ||
        !target_parse(&request->target, path, error))
        return false;
    struct match *match = &request->match;
    if (!router_find(&request->target, request->method, request->identity.caller.is_private, match))
        return access_check(&request->identity, FOR_VISITORS, error);
    return access_check(&request->identity, match->route->audience, error) &&
           target_match_options(&request->target, match->route->options,
                                match->table->ignores_unknown_options, request->options, error) &&
           head_check_encoding(&request->head, &request->is_gzip, error) &&
           body_expect(&request->body, match->route->body, head_declared_bytes(&request->head), error);
}

static void answer_without_route(struct http_request *request)
{
    g_autofree char *methods = router_list_methods(&request->target, request->identity.caller.is_private);
    if (!methods) {
        http_reply_problem(request, 404, "there is nothing at this path; /openapi.json lists the routes");
        return;
    }
    http_add_header(request, MHD_HTTP_HEADER_ALLOW, methods);
    if (strcmp(request->method, "OPTIONS") == 0)
        http_reply_empty(request, 204);
    else
        http_reply_problem(request, 405, "this path takes only %s", methods);
}

static void run_handler(struct http_request *request)
{
    if (request->stage == STAGE_ORPHANED) /* while its body was unpacked; its headers are gone */
        exchange_answer(request, 503, NULL);
    else if (strcmp(request->raw, "*") == 0 && strcmp(request->method, "OPTIONS") == 0)
        http_reply_empty(request, 204);
    else if (request->refusal)
        http_reply_error(request, request->refusal);
    else if (!request->match.route)
        answer_without_route(request);
    else if (finishing.begun)
        http_reply_problem(request, 503, "taskd is stopping; try again once it has restarted");
    else
        request->match.route->handle(request);
}

static void dispatch(struct http_request *request)
{
    request->stage = STAGE_HANDLING;
    if (request->is_gzip && request->body.size)
        gzip_unpack_body(request, run_handler);
    else
        run_handler(request);
}

static void take_head(struct http_request *request)
{
    request->stage = STAGE_READING;
    bool passed = check_head(request, &request->refusal) && request->match.route;
    /* Past this, libmicrohttpd might find no room for the reply, after the handler had acted. */
    if (MHD_get_connection_info(request->handle, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE)->header_size >
        HEADER_BYTES_MAX)
        http_reply_problem(request, strlen(request->raw) > HEADER_BYTES_MAX / 2 ? 414 : 431,
                           "the URL and headers are larger than %d bytes; send less", HEADER_BYTES_MAX);
    else if (passed)
        connection_enter(request->connection, PHASE_TRANSFERRING);
    else if (head_has_body(&request->head))
        dispatch(request); /* before the body is read */
}

/* False when a refused body has gone on for too long to wait for its end. */
static bool take_body(struct http_request *request, const char *data, size_t size)
{
    if (request->refusal)
        return clock_steady_us() - request->refused_at_us < DISCARD_US;
    size_t before = request->body.size;
    GError *error = NULL;
    if (!body_append(&request->body, data, size, &error))
        exchange_refuse_body(request, error);
    else if (before / PROGRESS_BYTES != request->body.size / PROGRESS_BYTES)
        connection_enter(request->connection, PHASE_TRANSFERRING);
    return true;
}

enum MHD_Result exchange_advance(UNUSED void *context, struct MHD_Connection *handle, UNUSED const char *path,
                                 const char *method, UNUSED const char *version, const char *data,
                                 size_t *size, void **request_context)
{
    struct http_request *request = *request_context;
    /* No answer could reach an evicted client, so nothing that it sent may take effect. */
    if (!request || request->connection->phase == PHASE_EVICTED)
        return MHD_NO;
    if (request->stage == STAGE_BEGUN) {
        request->method = method;
        take_head(request);
    } else if (*size) {
        bool go_on = take_body(request, data, *size);
        *size = 0;
        if (request->body.size != request->body.declared)
            mhd_loop_expect_more();
        return go_on ? MHD_YES : MHD_NO;
    } else if (request->stage == STAGE_READING) {
        request->connection->may_send_more = false;
        dispatch(request);
        /* Replies go out together, after the requests of this run: a client of many is then woken once. */
        if (request->stage == STAGE_ANSWERED) {
            mhd_loop_expect_more();
            return MHD_YES;
        }
    }
    if (request->stage == STAGE_HANDLING || request->stage == STAGE_PARKED)
        pending_keep(request);
    if (request->stage != STAGE_ANSWERED)
        return MHD_YES;
    mhd_loop_expect_more();
    return request->response ? MHD_queue_response(handle, request->status, request->response) : MHD_NO;
}
