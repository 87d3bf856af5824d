/* Submitting tasks and batches. */
#include <string.h>

#include "api/handlers.h"
#include "api/options.h"
#include "base/error.h"
#include "base/id.h"
#include "base/units.h"
#include "model/json.h"
#include "task/service/service.h"

#define CONTEXT_MAX_BYTES 4096
#define IDEMPOTENCY_KEY_MAX_BYTES 1024
/* A larger batch in JSON is read on a helper thread. */
#define READ_ON_LOOP_MAX_BYTES 65536

/* Tracing libraries add these by themselves, so one that is too large or not text is dropped, not refused. */
static const char *const trace_headers[] = {"tracestate", "baggage"};

struct carried_headers {
    GString *context;
    char *traces[G_N_ELEMENTS(trace_headers)];
    char *idempotency_key;
    const char *unusable; /* the name of a header that is not text */
};

static bool is_context(const char *name)
{
    return g_ascii_strcasecmp(name, "traceparent") == 0 || g_ascii_strcasecmp(name, "x-request-id") == 0 ||
           g_ascii_strncasecmp(name, "x-context-", strlen("x-context-")) == 0;
}

/* Each is a list, which may come in several lines. */
static void collect_trace(struct carried_headers *carried, const char *name, const char *value)
{
    for (size_t i = 0; i < G_N_ELEMENTS(trace_headers); i++) {
        if (g_ascii_strcasecmp(name, trace_headers[i]) != 0)
            continue;
        g_autofree char *before = carried->traces[i];
        carried->traces[i] = g_strstrip(before ? g_strconcat(before, ",", value, NULL) : g_strdup(value));
    }
}

static void add_traces(struct carried_headers *carried)
{
    for (size_t i = 0; i < G_N_ELEMENTS(trace_headers); i++) {
        g_autofree char *text = g_steal_pointer(&carried->traces[i]);
        if (!text || !g_utf8_validate(text, -1, NULL) || strpbrk(text, "\r\n"))
            continue;
        g_autofree char *line = g_strdup_printf("%s=%s\n", trace_headers[i], text);
        if ((carried->context ? carried->context->len : 0) + strlen(line) <= CONTEXT_MAX_BYTES)
            carried->context =
                carried->context ? g_string_append(carried->context, line) : g_string_new(line);
    }
}

static void on_header(const char *name, const char *value, void *context)
{
    struct carried_headers *carried = context;
    collect_trace(carried, name, value);
    bool is_key = g_ascii_strcasecmp(name, "idempotency-key") == 0;
    if (!is_key && !is_context(name))
        return;
    g_autofree char *text = g_strstrip(g_strdup(value));
    if (!g_str_is_ascii(name) || strpbrk(name, "=\r\n") || !g_utf8_validate(text, -1, NULL) ||
        strpbrk(text, "\r\n") || (is_key && carried->idempotency_key)) {
        carried->unusable = name;
    } else if (is_key) {
        carried->idempotency_key = g_steal_pointer(&text);
    } else {
        g_autofree char *lower = g_ascii_strdown(name, -1);
        carried->context = carried->context ? carried->context : g_string_new(NULL);
        g_string_append_printf(carried->context, "%s=%s\n", lower, text);
    }
}

static bool read_headers(const struct http_request *request, struct carried_headers *carried, GError **error)
{
    http_each_header(request, on_header, carried);
    add_traces(carried);
    if (carried->unusable)
        return error_set(error, ERROR_INVALID, "the header %s must be one line of UTF-8 text",
                         carried->unusable);
    if (carried->context && carried->context->len > CONTEXT_MAX_BYTES)
        return error_set(error, ERROR_INVALID,
                         "the context headers are larger than %d bytes together; put data in the body",
                         CONTEXT_MAX_BYTES);
    const char *key = carried->idempotency_key;
    if (key && (!*key || strcmp(key, "\"\"") == 0 || strlen(key) > IDEMPOTENCY_KEY_MAX_BYTES))
        return error_set(error, ERROR_INVALID, "Idempotency-Key must have from 1 to %d bytes",
                         IDEMPOTENCY_KEY_MAX_BYTES);
    return true;
}

static bool check_token(const struct http_request *request, const struct record *submission,
                        bool lifts_timeout, GError **error)
{
    const char *token = http_caller(request)->token;
    if (!api_check_types(request, submission, error))
        return false;
    if (submission->executor)
        return error_set(error, ERROR_FORBIDDEN, "the token %s may not choose an executor; leave it out",
                         token);
    if (!submission->timeout_ms && !lifts_timeout)
        return true;
    int64_t limit_ms = settings_type(engine_settings(), submission->type)->timeout_ms;
    if (!limit_ms || (!lifts_timeout && submission->timeout_ms <= limit_ms))
        return true;
    g_autofree char *limit = duration_format(limit_ms);
    return error_set(error, ERROR_FORBIDDEN, "the token %s may not lengthen the timeout; ask for %s or less",
                     token, limit);
}

bool api_check_submission(const struct http_request *request, const struct record *submission,
                          bool lifts_timeout, GError **error)
{
    if (!http_caller_is(request, FOR_ADMINS) && !check_token(request, submission, lifts_timeout, error))
        return false;
    if (lifts_timeout && settings_type(engine_settings(), submission->type)->timeout_ms)
        return error_set(error, ERROR_INVALID, "timeout=0 cannot lift the type's timeout; give a long one");
    return true;
}

/* All that a request asks for. It has to outlast the handler only for a batch in JSON. */
struct submit_input {
    struct submit_request wanted;
    struct carried_headers carried;
    struct api_call *call;
};

static void submit_input_clear(struct submit_input *input)
{
    submit_request_clear(&input->wanted);
    g_bytes_unref(input->wanted.submission.record.payload);
    g_free(input->carried.idempotency_key);
    if (input->carried.context)
        g_string_free(input->carried.context, true);
}

/* False if the request has been refused. */
static bool submit_input_read(struct submit_input *input, struct http_request *request,
                              bool (*read_options)(const char *const *, struct submit_request *, GError **),
                              api_render *render)
{
    struct submission *submission = &input->wanted.submission;
    g_autoptr(GError) error = NULL;
    if (!read_options(http_options(request), &input->wanted, &error) ||
        (!input->wanted.is_json &&
         !api_check_submission(request, &submission->record, submission->lifts_timeout, &error)) ||
        !read_headers(request, &input->carried, &error)) {
        http_reply_error(request, error);
        return false;
    }
    input->call = api_call_new(request, render, PART_SHORT_RESULT, input->wanted.wait_ms);
    if (!input->call)
        return false;
    submission->record.payload = http_take_body(request);
    submission->record.context = input->carried.context ? input->carried.context->str : NULL;
    submission->idempotency_key = input->carried.idempotency_key;
    return true;
}

struct json_batch {
    struct async_work async;
    struct submit_input input;
    struct batch_limits limits;
    GError *error;
};

static void read_json_lines(struct async_work *async)
{
    struct json_batch *batch = CONTAINER_OF(async, struct json_batch, async);
    struct submission *submission = &batch->input.wanted.submission;
    submission->json_lines = batch_body_read_json(submission, batch->limits, &batch->error);
}

static bool check_each_line(const struct http_request *request, const struct batch_body *body, GError **error)
{
    FOR_SLICES (slice, body->slices) {
        if (!api_check_submission(request, &slice->record, slice->lifts_timeout, error)) {
            g_prefix_error(error, "line %zu: ", slice->line_number);
            return false;
        }
    }
    return true;
}

/* Frees it. */
static void submit_json_batch(struct json_batch *batch)
{
    struct api_call *call = batch->input.call;
    const struct submission *submission = &batch->input.wanted.submission;
    if (submission->json_lines && check_each_line(call->request, submission->json_lines, &batch->error)) {
        batches_submit(submission, &call->task_request);
    } else {
        batch_body_free(submission->json_lines);
        http_reply_error(call->request, batch->error);
        g_error_free(batch->error);
    }
    submit_input_clear(&batch->input);
    g_free(batch);
}

static void json_lines_were_read(struct async_work *async)
{
    submit_json_batch(CONTAINER_OF(async, struct json_batch, async));
}

/* Takes over what the input owns. */
static void start_json_batch(const struct submit_input *input)
{
    struct json_batch *batch = g_new(struct json_batch, 1);
    *batch = (struct json_batch){
        {.work = read_json_lines, .done = json_lines_were_read}, *input, .limits = batches_limits()};
    if (g_bytes_get_size(input->wanted.submission.record.payload) > READ_ON_LOOP_MAX_BYTES) {
        engine_async_work_start(&batch->async, QUEUE_SLOW);
    } else {
        read_json_lines(&batch->async);
        submit_json_batch(batch);
    }
}

/* An idempotency key outlasts the record, so all that is left to tell is the id. */
static void reply_pruned(struct http_request *request, uint64_t id)
{
    char text[ID_TEXT_SIZE];
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "id", id_format(id, text));
    cJSON_AddTrueToObject(json, "pruned");
    http_reply_json(request, 200, MEDIA_JSON, json);
}

static void reply_duplicate(struct http_request *request, const struct record *record)
{
    GString *text = g_string_new(NULL);
    record_write_json(text, record, true);
    g_string_insert(text, (gssize)text->len - 1, ",\"duplicate\":true");
    http_reply_string(request, 200, MEDIA_JSON, text);
}

static void render_submitted_task(const struct api_call *call, const struct task_reply *reply)
{
    const struct record *record = reply->record;
    api_add_location(call->request, "/tasks/", record ? record->id : reply->pruned);
    if (record && call->task_request.duplicate)
        reply_duplicate(call->request, record);
    else if (record)
        reply_with_record(call, state_is_final(record->state) ? 200 : 202, record);
    else
        reply_pruned(call->request, reply->pruned);
}

static void render_submitted_batch(const struct api_call *call, const struct task_reply *reply)
{
    const struct batch_record *batch = reply->batch;
    api_add_location(call->request, "/batches/", batch ? batch->id : reply->pruned);
    if (batch)
        reply_with_batch(call, 202, batch, true);
    else
        reply_pruned(call->request, reply->pruned);
}

void api_submit_task(struct http_request *request)
{
    struct submit_input input = {0};
    if (submit_input_read(&input, request, options_read_submit, render_submitted_task))
        tasks_submit(&input.wanted.submission, &input.call->task_request);
    submit_input_clear(&input);
}

void api_submit_batch(struct http_request *request)
{
    struct submit_input input = {0};
    bool valid = submit_input_read(&input, request, options_read_batch, render_submitted_batch);
    if (valid && input.wanted.is_json) {
        start_json_batch(&input);
        return;
    }
    if (valid)
        batches_submit(&input.wanted.submission, &input.call->task_request);
    submit_input_clear(&input);
}
