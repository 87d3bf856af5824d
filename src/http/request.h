/*
 * What a handler reads and how it replies. A request and what it returns, headers aside, stay valid until
 * the reply, even if the client has gone, and must not be touched afterwards. Waiting holds no thread.
 */
#pragma once

#include <cjson/cJSON.h>

#include "http/route.h"

/* A copy of the credential's rights, so a reload does not change it under a request. */
struct caller {
    unsigned audiences; /* a bit, 1 << audience, for each that it belongs to */
    const char *token;  /* the token's name, interned, or NULL */
    bool is_private;    /* it has the credential that the daemon recorded */
};

const struct caller *http_caller(const struct http_request *request);
bool http_caller_is(const struct http_request *request, enum audience audience);
/* Whether the caller may submit tasks of this type. */
bool http_caller_may_submit(const struct http_request *request, const char *type);

const struct route *http_route(const struct http_request *request);
/* The prefix under which the route was found; never NULL. Valid only until the handler returns. */
const char *http_prefix(const struct http_request *request);
/* The scheme, host and port that the client used, such as "http://localhost:8080". Free it. */
char *http_base_url(const struct http_request *request);

/* Text from the path and the query is decoded, valid UTF-8 and free of NULs. */
const char *http_path_part(const struct http_request *request, size_t index /* among the {names} */);
/* NULL if it is absent. */
const char *http_option(const struct http_request *request, const char *name);
/* The first value, or NULL, of each of the route's options, in their order. */
const char *const *http_options(const struct http_request *request);
/* All of the query, as it was given. */
const struct target *http_target(const struct http_request *request);
const char *http_option_nth(const struct http_request *request, const char *name, size_t index);
/* NULL if it is absent or the client has gone. Not checked for UTF-8, and valid only in this turn. */
const char *http_header(const struct http_request *request, const char *name);
void http_each_header(const struct http_request *request,
                      void (*visit)(const char *name, const char *value, void *context), void *context);

/* The caller owns it, and the body no longer counts against the memory budget. Never NULL. */
GBytes *http_take_body(struct http_request *request);
/* The body as a JSON object, which the request owns. An empty body gives an empty object. */
const cJSON *http_json_body(struct http_request *request, GError **error);

/* Zeroed memory that is freed with the request. */
void *http_allocate(struct http_request *request, size_t size);

/*
 * Call it before a wait that may be long. It fails if too many requests wait already. `interrupt` is called,
 * at most once, if the client goes or the server closes before the reply, which must still follow.
 */
bool http_begin_long_poll(struct http_request *request, void (*interrupt)(void *context), void *context,
                          GError **error);

/* Says what was changed, for this request's line in the log of changes. */
void http_note_change(struct http_request *request, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* For the reply that follows. Both are copied. */
void http_add_header(struct http_request *request, const char *name, const char *value);

/*
 * `media` is the Content-Type, and must be a constant. Replies get `nosniff` and a ban on frames and, unless
 * the handler added its own, a Content-Security-Policy that allows nothing and a ban on caching.
 */
void http_reply(struct http_request *request, unsigned status, const char *media, const void *data,
                size_t size);
/* Gains a reference and copies nothing. NULL is an empty body. */
void http_reply_bytes(struct http_request *request, unsigned status, const char *media, GBytes *bytes);
/* These two free what they are given. */
void http_reply_string(struct http_request *request, unsigned status, const char *media, GString *text);
void http_reply_json(struct http_request *request, unsigned status, const char *media, cJSON *json);
void http_reply_empty(struct http_request *request, unsigned status);
/* problem+json. ERROR_UNSETTLED closes the connection unanswered. */
void http_reply_error(struct http_request *request, const GError *error);
void http_reply_problem(struct http_request *request, unsigned status, const char *format, ...)
    G_GNUC_PRINTF(3, 4);

struct http_stream;

/* Where the rest of a streamed reply comes from. */
struct http_source {
    /* Asks for one call of http_stream_give, which must come after this has returned. */
    void (*more)(struct http_stream *, void *context);
    /* The reply is over, whole or not. Never called while a piece is owed. */
    void (*closed)(void *context);
    void *context;
};

/* A 200 whose body starts with `first`. */
void http_reply_stream(struct http_request *request, const char *media, GBytes *first,
                       struct http_source source);
/* Gains a reference. NULL breaks the reply off, so that the client can tell that it is not whole. */
void http_stream_give(struct http_stream *stream, GBytes *piece, bool last);
