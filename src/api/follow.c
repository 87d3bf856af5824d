/* Requests about one task or batch. */
#include "api/handlers.h"
#include "api/options.h"
#include "api/question.h"
#include "base/id.h"

typedef void put_by_id(uint64_t id, struct task_request *task_request);

uint64_t api_read_id(struct http_request *request)
{
    uint64_t id = id_parse(http_path_part(request, 0));
    if (!id)
        http_reply_problem(request, 404, "nothing has the id %s; use the one that its submission gave",
                           http_path_part(request, 0));
    return id;
}

static void ask(struct http_request *request, put_by_id *put, question_render *render,
                enum record_parts parts)
{
    const struct route_option *options = http_route(request)->options;
    int64_t wait_ms = 0;
    uint32_t attempt = 0;
    GError *error = NULL;
    if ((options == wait_options && !options_read_wait(http_options(request), &wait_ms, &error)) ||
        (options == log_options && !options_read_log(http_options(request), &attempt, &error))) {
        api_refuse(request, error);
        return;
    }
    uint64_t id = api_read_id(request);
    if (!id)
        return;
    struct question *question = question_new(request, render, parts, wait_ms);
    if (question) {
        question->attempt = attempt;
        put(id, &question->task_request);
    }
}

static void render_record(const struct question *question, const struct task_reply *reply)
{
    reply_with_record(question, 200, reply->record);
}

static void render_result(const struct question *question, const struct task_reply *reply)
{
    enum task_state state = reply->record->state;
    if (state == STATE_SUCCEEDED)
        http_reply_bytes(question->request, 200, MEDIA_BYTES, reply->record->result);
    else
        http_reply_problem(question->request, 409, "the task is %s, so it has no result; %s",
                           state_name(state),
                           state_is_final(state) ? "its record says why" : "wait for it with ?wait=30s");
}

static void render_payload(const struct question *question, const struct task_reply *reply)
{
    http_reply_bytes(question->request, 200, MEDIA_BYTES, reply->record->payload);
}

static void render_log(const struct question *question, const struct task_reply *reply)
{
    const struct record *record = reply->record;
    g_autoptr(GString) text = g_string_new(NULL);
    bool found = !question->attempt;
    for (uint32_t i = 0; i < record->attempt_count; i++) {
        const struct attempt *attempt = &record->attempts[i];
        if (question->attempt && attempt->number != question->attempt)
            continue;
        found = true;
        size_t size = 0;
        const char *data = attempt->log ? g_bytes_get_data(attempt->log, &size) : NULL;
        g_string_append_len(text, data, (gssize)size);
    }
    if (found)
        http_reply_string(question->request, 200, MEDIA_BYTES, g_steal_pointer(&text));
    else
        http_reply_problem(question->request, 404, "the task has no attempt %u; its record lists those kept",
                           question->attempt);
}

static void render_batch(const struct question *question, const struct task_reply *reply)
{
    reply_with_batch(question, 200, reply->batch, false);
}

static void render_nothing(const struct question *question, UNUSED const struct task_reply *reply)
{
    http_reply_empty(question->request, 204);
}

void api_get_task(struct http_request *request)
{
    ask(request, tasks_get, render_record, visible_result(request));
}

void api_get_result(struct http_request *request)
{
    ask(request, tasks_get, render_result, PART_RESULT);
}

void api_get_payload(struct http_request *request)
{
    ask(request, tasks_get, render_payload, PART_PAYLOAD);
}

void api_get_log(struct http_request *request)
{
    ask(request, tasks_get, render_log, PART_LOGS);
}

void api_get_batch(struct http_request *request)
{
    ask(request, batches_get, render_batch, 0);
}

void api_get_batch_results(struct http_request *request)
{
    ask(request, batches_get, render_batch_results, 0);
}

void api_erase_task(struct http_request *request)
{
    ask(request, tasks_erase, render_nothing, 0);
}

void api_cancel_task(struct http_request *request)
{
    ask(request, tasks_cancel, render_record, PART_SHORT_RESULT);
}

void api_retry_task(struct http_request *request)
{
    bool cascade;
    GError *error = NULL;
    if (options_read_cascade(http_option(request, "cascade"), &cascade, &error))
        ask(request, cascade ? tasks_retry_cascade : tasks_retry, render_record, PART_SHORT_RESULT);
    else
        api_refuse(request, error);
}
