/* A request that has been put to the task layer and waits for its answer. */
#pragma once

#include "http/request.h"
#include "task/service/service.h"

struct api_call;
/* Gets only answers without an error, and replies. */
typedef void api_render(const struct api_call *call, const struct task_reply *reply);

struct api_call {
    struct task_request task_request;
    struct http_request *request;
    api_render *render;
    uint32_t attempt; /* for a log */
};

/*
 * It lives as long as the request. NULL, with the request refused, if it may not wait. A caller who may not
 * see results does not get PART_SHORT_RESULT.
 */
struct api_call *api_call_new(struct http_request *request, api_render *render, enum record_parts parts,
                              int64_t wait_ms);

void reply_with_record(const struct api_call *call, unsigned status, const struct record *record);
void reply_with_batch(const struct api_call *call, unsigned status, const struct batch_record *batch,
                      bool with_tasks);
/* Whether the caller may, just now, submit the task's type and those that follow from it. */
bool api_check_types(const struct http_request *request, const struct record *record, GError **error);
/* `collection` is "/tasks/" or "/batches/". */
void api_add_location(struct http_request *request, const char *collection, uint64_t id);
