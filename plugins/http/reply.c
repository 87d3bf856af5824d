/* Unpacks with zlib rather than libcurl, which takes compressed data that ends early for a success. */
#include "reply.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#define RETRY_AFTER_MAX_S 86400
#define GZIP_WINDOW_BITS (MAX_WBITS + 16)

long reply_status(const struct reply *reply)
{
    long status = 0;
    curl_easy_getinfo(reply->handle, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

bool reply_is_whole(const struct reply *reply)
{
    return reply->head_ended && !reply->inside_stream;
}

/* Not CURLINFO_RETRY_AFTER, which newer releases cap at six hours. */
static int64_t parse_retry_after_ms(const char *value)
{
    char *end;
    long long seconds = strtoll(value, &end, 10);
    if (*end) {
        time_t date = curl_getdate(value, NULL);
        seconds = date < 0 ? seconds : date - time(NULL);
    }
    return MAX(0, MIN(seconds, RETRY_AFTER_MAX_S)) * 1000;
}

/* Names of no compression, such as identity or a stray "UTF-8", leave the body as it is. */
static void add_encodings(struct reply *reply, char *list)
{
    static const struct {
        const char *name;
        enum reply_encoding encoding;
    } known[] = {{"gzip", ENCODING_GZIP},        {"x-gzip", ENCODING_GZIP},
                 {"deflate", ENCODING_DEFLATE},  {"br", ENCODING_UNSUPPORTED},
                 {"zstd", ENCODING_UNSUPPORTED}, {"compress", ENCODING_UNSUPPORTED}};
    for (const char *name; (name = strsep(&list, ", \t"));) {
        for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
            if (strcasecmp(name, known[i].name) == 0)
                reply->encoding = reply->encoding == ENCODING_NONE ? known[i].encoding : ENCODING_UNSUPPORTED;
        }
    }
}

static size_t receive_header(char *bytes, size_t unit, size_t count, void *context)
{
    struct reply *reply = context;
    size_t size = unit * count;
    if (reply->head_ended)
        return size; /* a trailer */
    char line[256];
    snprintf(line, sizeof line, "%.*s", (int)size, bytes);
    line[strcspn(line, "\r\n")] = '\0';
    char *value = line;
    const char *name = strsep(&value, ":");
    if (!value)
        reply->head_ended = !*name && reply_status(reply) >= 200;
    else if (strcasecmp(name, "Retry-After") == 0)
        reply->retry_after_ms = parse_retry_after_ms(value);
    else if (strcasecmp(name, "Content-Encoding") == 0)
        add_encodings(reply, value);
    return size;
}

/* Returns whether more is wanted. The rest of a reply that is not 2xx is not waited for. */
static bool keep(struct reply *reply, const char *bytes, size_t size)
{
    size_t part = MIN(size, sizeof reply->start - reply->start_size);
    memcpy(reply->start + reply->start_size, bytes, part);
    reply->start_size += part;
    if (reply_status(reply) / 100 != 2)
        return part == size;
    if (taskd_write(reply->task, bytes, size) != TASKD_OK)
        reply->fault = FAULT_TOO_LARGE;
    return reply->fault == FAULT_NONE;
}

/* Some servers send "deflate" without the zlib header, whose first byte names method 8. */
static int window_bits(const struct reply *reply, char first_byte)
{
    if (reply->encoding == ENCODING_GZIP)
        return GZIP_WINDOW_BITS;
    return (first_byte & 0x0f) == Z_DEFLATED ? MAX_WBITS : -MAX_WBITS;
}

static bool unpack(struct reply *reply, char *bytes, size_t size)
{
    z_stream *inflater = &reply->inflater;
    if (!reply->inflater_started && inflateInit2(inflater, window_bits(reply, *bytes)) != Z_OK)
        return false;
    reply->inflater_started = true;
    inflater->next_in = (Bytef *)bytes;
    inflater->avail_in = (uInt)size;
    do {
        char plain[16 * 1024];
        inflater->next_out = (Bytef *)plain;
        inflater->avail_out = sizeof plain;
        int status = inflate(inflater, Z_NO_FLUSH);
        if (!keep(reply, plain, sizeof plain - inflater->avail_out))
            return false;
        if (status != Z_OK && status != Z_BUF_ERROR && status != Z_STREAM_END) {
            reply->fault = FAULT_CORRUPT;
            return false;
        }
        reply->inside_stream = status != Z_STREAM_END;
        if (status == Z_STREAM_END)
            inflateReset(inflater); /* gzip allows several members */
    } while (inflater->avail_in > 0 || (reply->inside_stream && inflater->avail_out == 0));
    return true;
}

static size_t receive_body(char *bytes, size_t unit, size_t count, void *context)
{
    struct reply *reply = context;
    size_t size = unit * count;
    if (size > 0 && reply->encoding == ENCODING_UNSUPPORTED)
        reply->fault = FAULT_UNSUPPORTED;
    if (size == 0 || reply->fault != FAULT_NONE)
        return 0;
    return (reply->encoding == ENCODING_NONE ? keep(reply, bytes, size) : unpack(reply, bytes, size)) ? size
                                                                                                      : 0;
}

void reply_init(struct reply *reply, taskd_task *task, CURL *handle)
{
    *reply = (struct reply){.task = task, .handle = handle};
    curl_easy_setopt(handle, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, receive_header);
    curl_easy_setopt(handle, CURLOPT_HEADERDATA, reply);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, receive_body);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, reply);
}

void reply_clear(struct reply *reply)
{
    if (reply->inflater_started)
        inflateEnd(&reply->inflater);
}
