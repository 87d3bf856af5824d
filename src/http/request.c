#include "http/request.h"

#include <string.h>

#include "base/error.h"
#include "http/exchange.h"

#define JSON_DEPTH_MAX 64

const struct caller *http_caller(const struct http_request *request)
{
    return &request->identity.caller;
}

bool http_caller_is(const struct http_request *request, enum audience audience)
{
    return request->identity.caller.audiences & 1U << audience;
}

bool http_caller_may_submit(const struct http_request *request, const char *type)
{
    return access_may_submit(&request->identity.caller, type);
}

const struct route *http_route(const struct http_request *request)
{
    return request->match.route;
}

const char *http_prefix(const struct http_request *request)
{
    const struct match *match = &request->match;
    const char *prefix = match->under_private_prefix ? match->table->private_prefix : match->table->prefix;
    return prefix ? prefix : "";
}

char *http_base_url(const struct http_request *request)
{
    const char *host = request->head.host, *url = http_url();
    if (!host || !g_str_is_ascii(host))
        return g_strdup(url);
    return g_strconcat(g_uri_peek_scheme(url), "://", host, NULL);
}

const char *http_path_part(const struct http_request *request, size_t index)
{
    return index < ROUTE_PARTS_MAX ? request->match.parts[index] : NULL;
}

const char *const *http_options(const struct http_request *request)
{
    return request->options;
}

const struct target *http_target(const struct http_request *request)
{
    return &request->target;
}

const char *http_option(const struct http_request *request, const char *name)
{
    return http_option_nth(request, name, 0);
}

const char *http_option_nth(const struct http_request *request, const char *name, size_t index)
{
    for (size_t i = 0; i < request->target.pair_count; i++)
        if (strcmp(request->target.pairs[i].name, name) == 0 && index-- == 0)
            return request->target.pairs[i].value;
    return NULL;
}

const char *http_header(const struct http_request *request, const char *name)
{
    return MHD_lookup_connection_value(request->handle, MHD_HEADER_KIND, name);
}

struct header_visit {
    void (*visit)(const char *name, const char *value, void *context);
    void *context;
};

static enum MHD_Result on_header(void *context, UNUSED enum MHD_ValueKind kind, const char *name,
                                 const char *value)
{
    const struct header_visit *each = context;
    each->visit(name, value, each->context);
    return MHD_YES;
}

void http_each_header(const struct http_request *request,
                      void (*visit)(const char *name, const char *value, void *context), void *context)
{
    MHD_get_connection_values(request->handle, MHD_HEADER_KIND, on_header,
                              &(struct header_visit){visit, context});
}

GBytes *http_take_body(struct http_request *request)
{
    return body_take(&request->body);
}

/* cJSON recurses for each level, and silently cuts text at an escaped NUL. */
static bool is_safe_to_parse(const char *text)
{
    unsigned openings = 0;
    for (const char *at = text; *at; at++)
        openings += *at == '{' || *at == '[';
    return openings <= JSON_DEPTH_MAX && !strstr(text, "\\u0000");
}

const cJSON *http_json_body(struct http_request *request, GError **error)
{
    const struct body *body = &request->body;
    if (request->json)
        return request->json;
    if (!body->size)
        request->json = cJSON_CreateObject();
    else if (g_utf8_validate_len(body->data, body->size, NULL) && is_safe_to_parse(body->data))
        request->json = cJSON_ParseWithOpts(body->data, NULL, true);
    if (!cJSON_IsObject(request->json)) {
        g_clear_pointer(&request->json, cJSON_Delete);
        error_set(error, ERROR_INVALID,
                  "the body must be one small JSON object, such as {\"name\":\"value\"}");
    }
    return request->json;
}

void *http_allocate(struct http_request *request, size_t size)
{
    size = (size + alignof(max_align_t) - 1) & -alignof(max_align_t);
    if (size > sizeof request->arena - request->arena_used)
        return (request->overflow = g_slist_prepend(request->overflow, g_malloc0(size)))->data;
    request->arena_used += size;
    return memset(request->arena + request->arena_used - size, 0, size);
}

void http_note_change(struct http_request *request, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_free(request->change);
    request->change = g_strdup_vprintf(format, arguments);
    va_end(arguments);
}

void http_add_header(struct http_request *request, const char *name, const char *value)
{
    size_t name_size = strlen(name) + 1, value_size = strlen(value) + 1;
    struct reply_header *header = http_allocate(request, sizeof *header + name_size + value_size);
    memcpy(header->name, name, name_size);
    header->value = memcpy(header->name + name_size, value, value_size);
    header->next = request->reply_headers;
    request->reply_headers = header;
}

static bool only_reads(const struct http_request *request)
{
    return strcmp(request->method, "GET") == 0 || strcmp(request->method, "HEAD") == 0;
}

static void guard_against_browsers(struct MHD_Response *response)
{
    static const char *const defaults[][2] = {
        {"X-Content-Type-Options", "nosniff"},
        {"X-Frame-Options", "DENY"},
        {"Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'"},
        {"Cache-Control", "no-store"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(defaults); i++)
        if (!MHD_get_response_header(response, defaults[i][0]))
            MHD_add_response_header(response, defaults[i][0], defaults[i][1]);
}

static void answer(struct http_request *request, unsigned status, const char *media,
                   struct MHD_Response *response)
{
    if (response) {
        if (media)
            MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, media);
        for (const struct reply_header *header = request->reply_headers; header; header = header->next)
            MHD_add_response_header(response, header->name, header->value);
        /* A page from another origin can embed only replies to reads, so others skip these headers. */
        if (only_reads(request))
            guard_against_browsers(response);
    }
    exchange_answer(request, status, response);
}

/* Only a read's reply may be refused: any other request has taken effect by now. */
static bool has_room(struct http_request *request, size_t size)
{
    if (size < LARGE_REPLY_BYTES || !only_reads(request))
        return true;
    g_autoptr(GError) error = NULL;
    if (!bodies_count_reply(size, &error)) {
        http_reply_error(request, error);
        return false;
    }
    request->counted_reply_bytes = size;
    return true;
}

void http_reply(struct http_request *request, unsigned status, const char *media, const void *data,
                size_t size)
{
    if (!has_room(request, size))
        return;
    void *copy = memcpy(http_allocate(request, size), data, size);
    answer(request, status, media, MHD_create_response_from_buffer(size, copy, MHD_RESPMEM_PERSISTENT));
}

void http_reply_bytes(struct http_request *request, unsigned status, const char *media, GBytes *bytes)
{
    size_t size = 0;
    const void *data = bytes ? g_bytes_get_data(bytes, &size) : NULL;
    if (!size)
        http_reply(request, status, media, "", 0);
    else if (has_room(request, size))
        answer(request, status, media,
               MHD_create_response_from_buffer_with_free_callback_cls(
                   size, (void *)data, (GDestroyNotify)g_bytes_unref, g_bytes_ref(bytes)));
}

void http_reply_string(struct http_request *request, unsigned status, const char *media, GString *text)
{
    g_autoptr(GBytes) bytes = g_string_free_to_bytes(text);
    http_reply_bytes(request, status, media, bytes);
}

void http_reply_stream(struct http_request *request, const char *media, GBytes *first,
                       struct http_source source)
{
    if (has_room(request, g_bytes_get_size(first)))
        answer(request, 200, media, stream_response_new(request, first, source));
    else
        source.closed(source.context);
}

static struct MHD_Response *json_to_response(cJSON *json)
{
    char *text = cJSON_PrintUnformatted(json);
    cJSON_Delete(json);
    if (!text)
        return NULL;
    /* File names and the environment can put any bytes into it. */
    char *valid = g_utf8_make_valid(text, -1);
    cJSON_free(text);
    return MHD_create_response_from_buffer_with_free_callback(strlen(valid), valid, g_free);
}

void http_reply_json(struct http_request *request, unsigned status, const char *media, cJSON *json)
{
    answer(request, status, media, json_to_response(json));
}

void http_reply_empty(struct http_request *request, unsigned status)
{
    http_reply(request, status, NULL, "", 0);
}

/* A Basic challenge makes a browser ask for a password, which is right only when a person opens a page. */
static void challenge(struct http_request *request)
{
    const struct head *head = &request->head;
    if (!head->requested_with && (!head->fetch_mode || strcmp(head->fetch_mode, "navigate") == 0))
        http_add_header(request, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Basic realm=\"taskd\"");
    http_add_header(request, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer realm=\"taskd\"");
}

static void reply_problem(struct http_request *request, unsigned status, const char *detail, const char *flag)
{
    if (status == 401)
        challenge(request);
    if (status == 415)
        http_add_header(request, MHD_HTTP_HEADER_ACCEPT_ENCODING, "gzip");
    if (status == 429 || status == 503)
        http_add_header(request, MHD_HTTP_HEADER_RETRY_AFTER, "1");
    cJSON *problem = cJSON_CreateObject();
    cJSON_AddStringToObject(problem, "type", "about:blank");
    cJSON_AddStringToObject(problem, "title", MHD_get_reason_phrase_for(status));
    cJSON_AddNumberToObject(problem, "status", status);
    cJSON_AddStringToObject(problem, "detail", detail);
    if (flag)
        cJSON_AddTrueToObject(problem, flag);
    http_reply_json(request, status, MEDIA_PROBLEM, problem);
}

void http_reply_problem(struct http_request *request, unsigned status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *detail = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    reply_problem(request, status, detail, NULL);
}

void http_reply_error(struct http_request *request, const GError *error)
{
#define AS_STATUS(name, status) [ERROR_##name] = (status),
    static const unsigned statuses[] = {ERROR_CODES(AS_STATUS)};
    unsigned status = error->domain == TASKD_ERROR ? statuses[error->code] : 500;
    const char *flag = g_error_matches(error, TASKD_ERROR, ERROR_DIVERTED)   ? "onRejected"
                       : g_error_matches(error, TASKD_ERROR, ERROR_REPEATED) ? "duplicate"
                                                                             : NULL;
    if (status)
        reply_problem(request, status, error->message, flag);
    else
        exchange_answer(request, 0, NULL);
}
