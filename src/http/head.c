#include "http/head.h"

#include <string.h>

#include "base/error.h"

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

void head_read(struct head *head, struct MHD_Connection *connection)
{
    *head = (struct head){0};
    MHD_get_connection_values_n(connection, MHD_HEADER_KIND, on_header, head);
}

bool head_check(const struct head *head, GError **error)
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

bool head_has_body(const struct head *head)
{
    return head->transfer_encoding || head_declared_bytes(head);
}

bool head_check_encoding(const struct head *head, bool *is_gzip, GError **error)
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

uint64_t head_declared_bytes(const struct head *head)
{
    /* libmicrohttpd has already refused one that is not a number. */
    return head->content_length ? g_ascii_strtoull(head->content_length, NULL, 10) : 0;
}
