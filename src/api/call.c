#include "api/call.h"

#include "base/error.h"
#include "base/id.h"
#include "model/json.h"

static void on_answer(struct task_request *task_request, const struct task_reply *reply)
{
    const struct api_call *call = CONTAINER_OF(task_request, struct api_call, task_request);
    if (reply->error)
        http_reply_error(call->request, reply->error);
    else
        call->render(call, reply);
}

static void on_hurry(void *task_request)
{
    task_request_hurry(task_request);
}

bool api_check_types(const struct http_request *request, const struct record *record, GError **error)
{
    const char *token = http_caller(request)->token;
    const char *const types[] = {record->type, record->then, record->on_failure};
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++)
        if (types[i] && !http_caller_may_submit(request, types[i]))
            return error_set(error, ERROR_FORBIDDEN,
                             "the token %s may not submit %s; add it to taskd.security.tokens.%s.types",
                             token, types[i], token);
    return true;
}

static bool may_retry(struct task_request *task_request, const struct record *record, GError **error)
{
    return api_check_types(CONTAINER_OF(task_request, struct api_call, task_request)->request, record, error);
}

struct api_call *api_call_new(struct http_request *request, api_render *render, enum record_parts parts,
                              int64_t wait_ms)
{
    struct api_call *call = http_allocate(request, sizeof *call);
    call->request = request;
    call->render = render;
    call->task_request.replied = on_answer;
    call->task_request.owner = http_caller(request)->token;
    call->task_request.own_only = !http_caller_is(request, FOR_READERS);
    call->task_request.may_retry = may_retry;
    call->task_request.wait_ms = wait_ms;
    call->task_request.parts = http_caller_is(request, FOR_SUBMITTERS) ? parts : parts & ~PART_SHORT_RESULT;
    g_autoptr(GError) error = NULL;
    if (wait_ms && !http_begin_long_poll(request, on_hurry, &call->task_request, &error)) {
        http_reply_error(request, error);
        return NULL;
    }
    return call;
}

void reply_with_record(const struct api_call *call, unsigned status, const struct record *record)
{
    static GString *scratch; /* kept, so that writing a record allocates nothing */
    scratch = scratch ? g_string_truncate(scratch, 0) : g_string_new(NULL);
    record_write_json(scratch, record, call->task_request.parts & PART_SHORT_RESULT);
    http_reply(call->request, status, MEDIA_JSON, scratch->str, scratch->len);
}

void reply_with_batch(const struct api_call *call, unsigned status, const struct batch_record *batch,
                      bool with_tasks)
{
    GString *text = g_string_new(NULL);
    batch_write_json(text, batch, with_tasks);
    http_reply_string(call->request, status, MEDIA_JSON, text);
}

void api_add_location(struct http_request *request, const char *collection, uint64_t id)
{
    char location[sizeof "/batches/" + ID_TEXT_SIZE];
    id_format(id, g_stpcpy(location, collection));
    http_add_header(request, "Location", location);
}
