/* The life of one request, and the server that drives it. Private to src/http. */
#pragma once

#include <netinet/in.h>
#include <stdalign.h>

#include "base/base.h"
#include "base/clock.h"
#include "base/loop.h"
#include "http/access.h"
#include "http/connection.h"
#include "http/request.h"
#include "http/router.h"
#include "http/server.h"

enum stage {
    STAGE_BEGUN,
    STAGE_READING,
    STAGE_HANDLING,
    STAGE_PARKED,
    STAGE_SUSPENDED,
    STAGE_ORPHANED,
    STAGE_ANSWERED,
};

#define PARKED_US 5000
#define LARGE_REPLY_BYTES 262144

struct body {
    char *data;
    size_t size;
    size_t capacity;
    size_t limit;
    size_t declared; /* 0 if it is chunked */
    enum body_kind kind;
};

struct long_poll {
    GList link;
    GQueue *queue; /* NULL unless the request is a long poll */
    void (*interrupt)(void *context);
    void *context;
    sd_event_source *watch;
};

struct reply_header {
    struct reply_header *next;
    const char *value;
    char name[];
};

struct http_request {
    enum stage stage;
    struct connection *connection;
    struct MHD_Connection *handle;
    const char *method;
    struct head head;
    struct identity identity;
    struct match match;
    struct body body;
    bool is_gzip;
    GError *refusal; /* answered once the rest of the request has been discarded */
    int64_t refused_at_us;

    struct long_poll poll;
    struct message free_later;
    cJSON *json;
    char *change;

    struct reply_header *reply_headers;
    struct MHD_Response *response; /* NULL when answered: close the connection */
    unsigned status;
    size_t counted_reply_bytes;
    size_t arena_used;
    GSList *overflow; /* what http_allocate could not fit into `arena` */

    /* What follows is not zeroed. */
    const char *options[ROUTE_OPTIONS_MAX];
    struct target target;
    alignas(max_align_t) char arena[768];
    char *decoded; /* the copy of `raw` that `target` points into */
    char raw[];
};

/* libmicrohttpd's callbacks. */
void *exchange_begin(void *context, const char *target, struct MHD_Connection *handle);
enum MHD_Result exchange_advance(void *context, struct MHD_Connection *handle, const char *path,
                                 const char *method, const char *version, const char *data, size_t *size,
                                 void **request_context);
void exchange_completed(void *context, struct MHD_Connection *handle, void **request_context,
                        enum MHD_RequestTerminationCode code);

/* Takes the request, if it has one, from the connection. */
void exchange_end(struct connection *connection);
/* Drops what has been read. Takes the error. */
void exchange_refuse_body(struct http_request *request, GError *error);
/* Takes the response. */
void exchange_answer(struct http_request *request, unsigned status, struct MHD_Response *response);
/* While a streamed reply waits for its next piece. False if the server is closing. */
bool exchange_suspend_reply(struct http_request *request);
void exchange_resume_reply(struct http_request *request);
struct MHD_Response *stream_response_new(struct http_request *request, GBytes *first,
                                         struct http_source source);

/* Each reply from now on closes its connection. */
void exchanges_end_keep_alive(void);
/* Refuses further requests, and calls `ended` from the loop once none is under way. */
void exchanges_finish(void (*ended)(void));
void exchanges_reset(void);

void bodies_set_budget(const struct http_budget *budget);
void bodies_configure(const struct limit_settings *limits);
/* Refuses at once a declared size that could never be taken. */
bool body_expect(struct body *body, enum body_kind kind, uint64_t declared, GError **error);
bool body_append(struct body *body, const char *data, size_t size, GError **error);
/* A NUL follows the bytes. */
GBytes *body_take(struct body *body);
void body_clear(struct body *body);
/* Counts a large reply until it is sent, so that clients who never read cannot pile them up. */
bool bodies_count_reply(size_t size, GError **error);
void bodies_forget_reply(size_t size);

/* Unpacks the body within its limits, or sets the refusal. For a small one, `done` precedes the return. */
void gzip_unpack_body(struct http_request *request, void (*done)(struct http_request *));

bool pending_any_parked(void);

void long_polls_interrupt_all(void);

/* server.c */

/* libmicrohttpd clears this much for every request. It holds the headers, and a body on its way through. */
#define CONNECTION_MEMORY_BYTES 16384
#define HEADER_BYTES_MAX 12288
/* Longer than the 60 s of many load balancers, which would otherwise send into a closing connection. */
#define SILENCE_SECONDS 75

void mhd_loop_adopt(int fd, const struct sockaddr_in6 *peer);
/* Runs libmicrohttpd once at the end of this turn, however often this is called. */
void mhd_loop_soon(void);
/* The steady clock, read only once in a run: each visits every parked request up to three times. */
int64_t mhd_loop_now_us(void);
/* During a run: what libmicrohttpd has just done may leave it work for another. */
void mhd_loop_expect_more(void);
/* Before the handshake of a gnutls_session_t. */
void tls_prepare_session(void *session);
