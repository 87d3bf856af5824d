/* The headers that the server itself acts on, found in one pass. */
#pragma once

#include <microhttpd.h>

#include "base/base.h"

/* Text is NULL where the header is absent. */
struct head {
    const char *host;
    const char *origin;
    const char *fetch_site;
    const char *fetch_mode;
    const char *requested_with;
    const char *authorization;
    const char *forwarded; /* either header that a proxy adds */
    const char *content_length;
    const char *transfer_encoding;
    const char *content_encoding;
    unsigned content_encoding_count;
    bool malformed;       /* a name ends in a blank */
    const char *repeated; /* the name of one that came twice, with different values */
};

void head_read(struct head *head, struct MHD_Connection *connection);
/* Refuses headers that a proxy in front could have read another way. */
bool head_check(const struct head *head, GError **error);
bool head_has_body(const struct head *head);
/* Refuses a body in a content encoding other than gzip. */
bool head_check_encoding(const struct head *head, bool *is_gzip, GError **error);
/* 0 for a chunked body. */
uint64_t head_declared_bytes(const struct head *head);
