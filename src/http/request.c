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
