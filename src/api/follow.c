/* Requests about one task or batch. */
#include "api/handlers.h"
#include "api/options.h"
#include "base/id.h"
#include "task/query/results.h"

/* 0, with the request refused, if the first part of the path is no id. */
static uint64_t read_id(struct http_request *request)
{
    uint64_t id = id_parse(http_path_part(request, 0));
    if (!id)
        http_reply_problem(request, 404, "nothing has the id %s; use the one that its submission gave",
                           http_path_part(request, 0));
    return id;
}

void api_by_id(struct http_request *request)
{
    const struct id_operation *operation = http_route(request)->data;
    int64_t wait_ms = 0;
    uint32_t attempt = 0;
    bool cascade = false;
    g_autoptr(GError) error = NULL;
    /* The router has refused those of these options that the route does not take. */
    if (!options_read_wait(http_option(request, "wait"), &wait_ms, &error) ||
        !options_read_positive("attempt", http_option(request, "attempt"), &attempt, &error) ||
        !options_read_flag("cascade", http_option(request, "cascade"), &cascade, &error)) {
        http_reply_error(request, error);
        return;
    }
    uint64_t id = read_id(request);
    struct api_call *call = id ? api_call_new(request, operation->render, operation->parts, wait_ms) : NULL;
    if (call) {
        call->attempt = attempt;
        (cascade ? operation->cascade : operation->start)(id, &call->task_request);
    }
}

void api_signal_task(struct http_request *request)
{
    uint64_t id = read_id(request);
    g_autoptr(GBytes) value = id ? http_take_body(request) : NULL;
    if (id)
        tasks_signal(id, http_path_part(request, 1), value,
                     &api_call_new(request, render_nothing, 0, 0)->task_request);
}

void render_record(const struct api_call *call, const struct task_reply *reply)
{
    reply_with_record(call, 200, reply->record);
}

void render_result(const struct api_call *call, const struct task_reply *reply)
{
    enum task_state state = reply->record->state;
    if (state == STATE_SUCCEEDED)
        http_reply_bytes(call->request, 200, MEDIA_BYTES, reply->record->result);
    else
        http_reply_problem(call->request, 409, "the task is %s, so it has no result; %s", state_name(state),
                           state_is_final(state) ? "its record says why" : "wait for it with ?wait=30s");
}

void render_payload(const struct api_call *call, const struct task_reply *reply)
{
    http_reply_bytes(call->request, 200, MEDIA_BYTES, reply->record->payload);
}

void render_log(const struct api_call *call, const struct task_reply *reply)
{
    const struct record *record = reply->record;
    g_autoptr(GString) text = g_string_new(NULL);
    bool found = !call->attempt;
    for (uint32_t i = 0; i < record->attempt_count; i++) {
        const struct attempt *attempt = &record->attempts[i];
        if (call->attempt && attempt->number != call->attempt)
            continue;
        found = true;
        size_t size = 0;
        const char *data = attempt->log ? g_bytes_get_data(attempt->log, &size) : NULL;
        g_string_append_len(text, data, (gssize)size);
    }
    if (found)
        http_reply_string(call->request, 200, MEDIA_BYTES, g_steal_pointer(&text));
    else
        http_reply_problem(call->request, 404, "the task has no attempt %u; its record lists those kept",
                           call->attempt);
}

void render_batch(const struct api_call *call, const struct task_reply *reply)
{
    reply_with_batch(call, 200, reply->batch, false);
}

void render_nothing(const struct api_call *call, UNUSED const struct task_reply *reply)
{
    http_reply_empty(call->request, 204);
}

void render_step(const struct api_call *call, const struct task_reply *reply)
{
    struct http_request *request = call->request;
    const struct step *step = steps_find(reply->record->steps, http_path_part(request, 1));
    if (!step || !step->finished_at) {
        http_reply_problem(request, 404, "the task has no finished step %s; its record lists them",
                           http_path_part(request, 1));
    } else if (step->kind == STEP_MAP && step->value) {
        g_autoptr(GPtrArray) outcomes = outcomes_decode(step->value);
        GString *lines = g_string_new(NULL);
        for (unsigned i = 0; i < outcomes->len; i++)
            outcome_write_json(lines, outcomes->pdata[i]);
        http_reply_string(request, 200, MEDIA_LINES, lines);
    } else {
        http_reply_bytes(request, 200, MEDIA_BYTES, step->value);
    }
}
