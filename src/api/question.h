/* A request that has been put to the task layer and waits for its answer. */
#pragma once

#include "http/request.h"
#include "task/service/service.h"

struct question;
/* Gets only answers without an error, and replies. */
typedef void question_render(const struct question *question, const struct task_reply *reply);

struct question {
    struct task_request task_request;
    struct http_request *request;
    question_render *render;
    uint32_t attempt; /* for a log */
};

/*
 * It lives as long as the request. NULL, with the request refused, if it may not wait. A caller who may not
 * see results does not get PART_SHORT_RESULT.
 */
struct question *question_new(struct http_request *request, question_render *render, enum record_parts parts,
                              int64_t wait_ms);

void reply_with_record(const struct question *question, unsigned status, const struct record *record);
void reply_with_batch(const struct question *question, unsigned status, const struct batch_record *batch,
                      bool with_tasks);
/* Whether the caller may, just now, submit the task's type and those that follow from it. */
bool api_check_types(const struct http_request *request, const struct record *record, GError **error);
/* `collection` is "/tasks/" or "/batches/". */
void api_add_location(struct http_request *request, const char *collection, uint64_t id);
