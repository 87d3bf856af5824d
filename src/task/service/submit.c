/* Turns a submission into an admission, refusing what can be known to be wrong. */
#include "task/service/submit.h"

#include <string.h>

#include "base/error.h"
#include "task/core/queue.h"
#include "task/core/task_type.h"
#include "task/query/batch.h"
#include "task/query/lookup.h"
#include "task/service/admission.h"
#include "task/service/service.h"

#define UTF8_BOM "\xEF\xBB\xBF"

static bool find_follow_up(const char *name, const char *option, const char **interned, GError **error)
{
    const struct task_type *type = name ? task_type_find(name, error) : NULL;
    *interned = type ? type->name : NULL;
    if (name && !type)
        g_prefix_error(error, "%s: ", option);
    return !name || type;
}

static bool check_size(size_t size, GError **error)
{
    int64_t limit = engine.settings->limits.payload_bytes;
    return (int64_t)size <= limit || error_set(error, ERROR_TOO_LARGE,
                                               "a payload of %zu bytes is over the limit of %" G_GINT64_FORMAT
                                               "; raise taskd.limits.payload-size",
                                               size, limit);
}

static GArray *split_lines(GBytes *body, GError **error)
{
    size_t size;
    const char *at = g_bytes_get_data(body, &size) ?: "", *end = at + size;
    if (size >= 2 && (!memcmp(at, "\xFF\xFE", 2) || !memcmp(at, "\xFE\xFF", 2))) {
        error_set(error, ERROR_INVALID, "the body starts with a UTF-16 byte order mark; save it as UTF-8");
        return NULL;
    }
    if (size >= strlen(UTF8_BOM) && !memcmp(at, UTF8_BOM, strlen(UTF8_BOM)))
        at += strlen(UTF8_BOM);
    const char *first_return = memchr(at, '\r', end - at);
    if (first_return && first_return + 1 < end && !memchr(at, '\n', end - at)) {
        error_set(error, ERROR_INVALID, "the lines of the body end in CR alone; save it with LF or CRLF");
        return NULL;
    }

    g_autoptr(GArray) lines = g_array_new(false, false, sizeof(struct span));
    for (size_t number = 1; at < end; number++) {
        const char *stop = memchr(at, '\n', end - at) ?: end;
        struct span line = {at, stop - at - (stop > at && stop[-1] == '\r')};
        if (!check_size(line.size, error)) {
            g_prefix_error(error, "line %zu: ", number);
            return NULL;
        }
        if (line.size)
            g_array_append_val(lines, line);
        if (lines->len > (unsigned)engine.settings->limits.batch_size) {
            error_set(error, ERROR_TOO_LARGE,
                      "the batch has more than %d lines; split it, or raise taskd.limits.batch-size",
                      engine.settings->limits.batch_size);
            return NULL;
        }
        at = stop + (stop < end);
    }
    if (!lines->len) {
        error_set(error, ERROR_INVALID, "the batch is empty; send one payload on each line of the body");
        return NULL;
    }
    return g_steal_pointer(&lines);
}

static bool describe(struct admission *admission, GError **error)
{
    struct record *record = admission->record;
    struct task_type *type = task_type_find(record->type, error);
    if (!type || !find_follow_up(record->then, "then", &record->then, error) ||
        !find_follow_up(record->on_failure, "on-failure", &record->on_failure, error))
        return false;
    const struct pool *pool = pool_find(record->executor ?: task_type_executor(type));
    if (record->executor && (!pool || pool->retired))
        return error_set(error, ERROR_INVALID, "there is no executor \"%s\"; /actuator/executors lists them",
                         record->executor);
    /* A pool or a type that this daemon lacks is another node's. */
    admission->durable =
        !pool || pool->settings.durable || !type->known ||
        (record->key && engine.durable_queue->may_hold_keys && engine.durable_queue->may_hold_keys(pool));
    admission->delay_ms = record->delay_ms;
    record->type = type->name;
    record->executor = pool ? pool->name : task_type_executor(type);
    record->owner = admission->request->owner;
    record->payload = record->payload ?: bytes_new_empty();
    record->blocked = record->after != NULL;
    return true;
}

/* NULL if it has been refused. */
static struct admission *admission_new(const struct submission *submission, bool batch,
                                       struct task_request *request)
{
    GError *error = NULL;
    struct admission *admission = g_slice_new(struct admission);
    *admission = (struct admission){request, .record = record_copy(&submission->record)};
    if (describe(admission, &error)) {
        if (batch)
            admission->body = g_steal_pointer(&admission->record->payload);
        if (batch ? (admission->lines = split_lines(admission->body, &error)) != NULL
                  : check_size(g_bytes_get_size(admission->record->payload), &error))
            return admission;
    }
    admission_refuse(admission, error);
    return NULL;
}

struct parent_check {
    struct task_request request;
    struct admission *admission;
    unsigned next;
    struct message proceed;
};

static bool is_memory_only(uint64_t id)
{
    const struct task *task = table_find(id);
    return task ? !task->durable : batch_find(id) && !batch_find(id)->durable;
}

static void parent_found(struct task_request *request, const struct task_reply *reply)
{
    struct parent_check *check = CONTAINER_OF(request, struct parent_check, request);
    struct admission *admission = check->admission;
    struct record *record = admission->record;
    GError *error = reply->error ? g_error_copy(reply->error) : NULL;
    uint64_t id = g_array_index(record->after, uint64_t, check->next - 1);
    if (error) {
        g_free(check);
        g_prefix_error(&error, "after: ");
        admission_refuse(admission, error);
        return;
    }
    if (!is_memory_only(id))
        g_array_append_val(admission->stored_parents, id);
    record->inherits =
        reply->record && record->after->len == 1 && record->payload && !g_bytes_get_size(record->payload);
    loop_later(&check->proceed);
}

static void check_next_parent(struct message *message)
{
    struct parent_check *check = CONTAINER_OF(message, struct parent_check, proceed);
    struct admission *admission = check->admission;
    if (check->next < admission->record->after->len) {
        lookup(g_array_index(admission->record->after, uint64_t, check->next++), SUBJECT_EITHER,
               &check->request);
        return;
    }
    g_free(check);
    admission_judge(admission);
}

void submit_check_parents(struct admission *admission)
{
    if (!admission->record->after) {
        admission_judge(admission);
        return;
    }
    admission->stored_parents = g_array_new(false, false, sizeof(uint64_t));
    struct parent_check *check = g_new(struct parent_check, 1);
    *check = (struct parent_check){
        .request = {parent_found, admission->request->owner, .own_only = admission->request->own_only},
        .admission = admission,
        .proceed.deliver = check_next_parent,
    };
    check_next_parent(&check->proceed);
}

static void submit_from_outside(const struct submission *submission, bool batch, struct task_request *request)
{
    struct admission *admission = admission_new(submission, batch, request);
    if (!admission)
        return;
    admission->from_outside = true;
    admission->judged = !batch;
    if (submission->idempotency_key)
        idempotency_check(admission, submission);
    else
        submit_check_parents(admission);
}

void tasks_submit(const struct submission *submission, struct task_request *request)
{
    submit_from_outside(submission, false, request);
}

void batches_submit(const struct submission *submission, struct task_request *request)
{
    submit_from_outside(submission, true, request);
}

void submit_child(const struct submission *submission, const struct record *parent,
                  struct task_request *request)
{
    struct admission *admission = admission_new(submission, false, request);
    if (!admission)
        return;
    admission->record->parent = parent->id;
    admission->judged = true;
    admission->record->depth = parent->depth + 1;
    admission_judge(admission);
}

void submit_tick(const struct submission *submission, uint64_t id, const struct change *claim,
                 struct task_request *request)
{
    struct admission *admission = admission_new(submission, false, request);
    if (!admission)
        return;
    admission->record->id = id;
    *write_add(&admission->write, claim->kind) = *claim;
    admission_judge(admission);
}
