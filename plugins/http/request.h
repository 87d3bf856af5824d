/* What to send and where, from the type's settings and the task. */
#pragma once

#include <taskd/plugin.h>

#include <curl/curl.h>

struct request {
    taskd_task *task;
    CURL *handle;
    struct curl_slist *headers; /* the caller frees them after the handle */
    size_t body_size;
};

/* Sets the handle's options. Returns TASKD_OK, or the status of the error that it has set. */
int request_prepare(struct request *request);
