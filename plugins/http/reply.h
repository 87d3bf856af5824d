/* Receives the reply. The body of a 2xx one is the task's result, unpacked. */
#pragma once

#include <taskd/plugin.h>

#include <curl/curl.h>
#include <stdbool.h>
#include <zlib.h>

#define REPLY_ENCODINGS "gzip, deflate"

enum reply_encoding { ENCODING_NONE, ENCODING_GZIP, ENCODING_DEFLATE, ENCODING_UNSUPPORTED };
enum reply_fault { FAULT_NONE, FAULT_TOO_LARGE, FAULT_CORRUPT, FAULT_UNSUPPORTED };

struct reply {
    taskd_task *task;
    CURL *handle;
    int64_t retry_after_ms;
    enum reply_fault fault; /* why it aborted the transfer */

    bool head_ended;
    enum reply_encoding encoding;
    z_stream inflater;
    bool inflater_started;
    bool inside_stream; /* compressed data has begun and not ended */
    size_t start_size;
    char start[4096]; /* of the body, for the log of an attempt that fails */
};

void reply_init(struct reply *reply, taskd_task *task, CURL *handle);
void reply_clear(struct reply *reply);

/* 0 if none came. */
long reply_status(const struct reply *reply);
/* Finds the cuts that libcurl does not: within the headers, and within compressed data. */
bool reply_is_whole(const struct reply *reply);
