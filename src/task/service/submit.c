/* Turns a submission into an admission, refusing what can be known to be wrong. */
#include "task/service/submit.h"

#include "base/clock.h"
#include "base/error.h"
#include "task/core/queue.h"
#include "task/core/task_type.h"
#include "task/query/batch.h"
#include "task/query/lookup.h"
#include "task/service/admission.h"
#include "task/service/service.h"

/* Parents that are in memory are found at once, so the loop gets a turn after this many. */
#define PARENTS_PER_TURN 1000

static bool find_follow_up(const char *name, const char *option, const char **interned, GError **error)
{
    const struct task_type *type = name ? task_type_find(name, error) : NULL;
    *interned = type ? type->name : NULL;
    if (name && !type)
        g_prefix_error(error, "%s: ", option);
    return !name || type;
}

static bool check_workflow(const struct record *record, bool has_payload, GError **error)
{
    if (!record->after && (record->run_if || record->gather))
        return error_set(error, ERROR_INVALID, "%s needs after; name the tasks or batches with after=ID,ID",
                         record->gather ? "gather" : "run-if");
    return !record->gather || !has_payload ||
           error_set(error, ERROR_INVALID,
                     "gather makes the payload, so the task cannot have its own; leave out one of the two");
}

static bool has_payloads(const struct batch_body *batch, const struct batch_slice *slice)
{
    for (size_t i = slice->first; i < slice->first + slice->count; i++)
        if (g_array_index(batch->payloads, struct span, i).size)
            return true;
    return false;
}

static bool expires_before_due(const struct record *record)
{
    if (!record->expires_at || (!record->delay_ms && !record->due_at))
        return false;
    int64_t now = clock_wall_ms(), due_at = record->delay_ms ? now + record->delay_ms : record->due_at;
    return (record->expires_at < 0 ? now - record->expires_at : record->expires_at) <= due_at;
}

static bool check_flow_control(const struct record *record, GError **error)
{
    if (record->on_conflict != CONFLICT_KEEP && !record->unique)
        return error_set(error, ERROR_INVALID,
                         "on-conflict needs unique; say what is replaced with unique=VALUE");
    return !expires_before_due(record) ||
           error_set(
               error, ERROR_INVALID,
               "it would expire before it is due, since expires counts from now; make expires later than %s",
               record->delay_ms ? "delay" : "at");
}

static bool describe(struct record *record, const char *owner, bool *durable, GError **error)
{
    struct task_type *type = task_type_find(record->type, error);
    if (!type || !check_flow_control(record, error) ||
        !find_follow_up(record->then, "then", &record->then, error) ||
        !find_follow_up(record->on_failure, "on-failure", &record->on_failure, error))
        return false;
    const struct pool *pool = pool_find(record->executor ?: task_type_executor(type));
    if (record->executor && (!pool || pool->retired))
        return error_set(error, ERROR_INVALID, "there is no executor \"%s\"; /actuator/executors lists them",
                         record->executor);
    /* A pool or a type that this daemon lacks is another node's. */
    *durable = !pool || pool->settings.durable || !type->known;
    record->type = type->name;
    record->executor = pool ? pool->name : task_type_executor(type);
    record->owner = owner;
    record->blocked = record->after != NULL;
    return true;
}

/* A restart would keep only a part of a batch that mixed the two kinds, and lose its count of the rest. */
static bool check_durability(const struct admission *admission, const struct record *record, bool durable,
                             GError **error)
{
    static const char *const kinds[] = {"memory-only", "durable"};
    const struct batch_slice *first = &g_array_index(admission->batch->slices, struct batch_slice, 0);
    return durable == admission->durable ||
           error_set(error, ERROR_INVALID,
                     "executor %s is %s, but line %zu goes to %s, which is %s; send a batch for each kind",
                     record->executor, kinds[durable], first->line_number, first->record.executor,
                     kinds[!durable]);
}

/* Stored tasks are ahead of it in its key, though its executor has since become memory-only. */
static bool follows_stored_key(const struct record *record)
{
    const struct pool *pool = record->key ? pool_find(record->executor) : NULL;
    return pool && engine.durable_queue->may_hold_keys && engine.durable_queue->may_hold_keys(pool);
}

static bool describe_json_lines(struct admission *admission, GError **error)
{
    const char *owner = admission->record->owner = admission->request->owner;
    FOR_SLICES (slice, admission->batch->slices) {
        bool durable = false;
        if (!check_workflow(&slice->record, has_payloads(admission->batch, slice), error) ||
            !describe(&slice->record, owner, slice->first ? &durable : &admission->durable, error) ||
            (slice->first && !check_durability(admission, &slice->record, durable, error))) {
            g_prefix_error(error, "line %zu: ", slice->line_number);
            return false;
        }
    }
    FOR_SLICES (slice, admission->batch->slices)
        admission->durable |= follows_stored_key(&slice->record);
    return true;
}

struct batch_limits batches_limits(void)
{
    return (struct batch_limits){engine.settings->limits.batch_size, engine.settings->limits.payload_bytes};
}

static bool describe_all(struct admission *admission, bool batch, GError **error)
{
    struct record *record = admission->record;
    record->payload = record->payload ?: bytes_new_empty();
    if (admission->batch)
        return describe_json_lines(admission, error);
    if (!check_workflow(record, g_bytes_get_size(record->payload), error) ||
        !describe(record, admission->request->owner, &admission->durable, error))
        return false;
    admission->durable |= follows_stored_key(record);
    if (!batch)
        return payload_check_size(g_bytes_get_size(record->payload), engine.settings->limits.payload_bytes,
                                  error);
    admission->batch =
        batch_body_read_lines(&(struct submission){.record = *record}, batches_limits(), error);
    if (admission->batch && record->unique && admission->batch->payloads->len > 1)
        return error_set(error, ERROR_INVALID,
                         "unique would make the lines duplicates of each other; give each its own value, "
                         "with format=json");
    return admission->batch;
}

/* NULL if it has been refused. */
static struct admission *admission_new(const struct submission *submission, bool batch,
                                       struct task_request *request)
{
    GError *error = NULL;
    struct admission *admission = g_slice_new(struct admission);
    *admission =
        (struct admission){request, record_copy(&submission->record), .batch = submission->json_lines};
    if (describe_all(admission, batch, &error))
        return admission;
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

/* Replacing its own parent would cancel both tasks. */
static bool replaces_parent(const struct record *record, const struct record *parent)
{
    return record->on_conflict == CONFLICT_REPLACE && record->run_if == RUN_IF_SUCCEEDED &&
           parent->type == record->type && parent->owner == record->owner &&
           g_strcmp0(parent->unique, record->unique) == 0 && !state_is_final(parent->state) &&
           !record_has_started(parent);
}

static void parent_found(struct task_request *request, const struct task_reply *reply)
{
    struct parent_check *check = CONTAINER_OF(request, struct parent_check, request);
    struct admission *admission = check->admission;
    struct record *record = admission->record;
    GError *error = reply->error ? g_error_copy(reply->error) : NULL;
    uint64_t id = g_array_index(admission_parents(admission), uint64_t, check->next - 1);
    if (reply->record && !admission->batch && replaces_parent(record, reply->record))
        error_set(&error, ERROR_INVALID,
                  "it would replace the task that it runs after; leave out after or on-conflict");
    if (error) {
        g_free(check);
        g_prefix_error(&error, "after: ");
        size_t line_number = admission->batch ? batch_body_find_parent(admission->batch, id) : 0;
        if (line_number)
            g_prefix_error(&error, "line %zu: ", line_number);
        admission_refuse(admission, error);
        return;
    }
    if (!is_memory_only(id))
        g_array_append_val(admission->stored_parents, id);
    record->inherits = !admission->batch && !record->gather && reply->record && record->after->len == 1 &&
                       !g_bytes_get_size(record->payload);
    (check->next % PARENTS_PER_TURN ? loop_later : loop_post)(&check->proceed);
}

static void check_next_parent(struct message *message)
{
    struct parent_check *check = CONTAINER_OF(message, struct parent_check, proceed);
    struct admission *admission = check->admission;
    const GArray *parents = admission_parents(admission);
    if (check->next < parents->len) {
        lookup(g_array_index(parents, uint64_t, check->next++), SUBJECT_EITHER, &check->request);
        return;
    }
    g_free(check);
    admission_judge(admission);
}

void submit_check_parents(struct admission *admission)
{
    if (!admission_parents(admission)) {
        admission_judge(admission);
        return;
    }
    g_clear_pointer(&admission->stored_parents, g_array_unref);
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
    admission->has_durable_parent = !is_memory_only(parent->id);
    submit_check_parents(admission);
}

void submit_map(struct batch_body *body, const struct change *step, bool durable,
                struct task_request *request)
{
    struct admission *admission = g_slice_new(struct admission);
    *admission = (struct admission){request, record_copy(body->defaults), body, .durable = durable,
                                    .write = {.must_persist = true, .awaited = true}};
    struct record *pattern = &g_array_index(body->slices, struct batch_slice, 0).record;
    GError *error = NULL;
    if (describe(pattern, request->owner, &(bool){0}, &error) && !durable &&
        !task_type_get(pattern->type)->known)
        error_set(&error, ERROR_INVALID,
                  "only another node has the type %s, and the children of a memory-only task stay with it",
                  pattern->type);
    if (error) {
        admission_refuse(admission, error);
        return;
    }
    admission->record->id = step->step->batch;
    admission->record->owner = request->owner;
    pattern->parent = step->record->id;
    pattern->depth = step->record->depth + 1;
    if (durable)
        *write_add(&admission->write, CHANGE_STEP) = *step;
    admission_judge(admission);
}

void submit_claimed(const struct submission *submission, uint64_t id, const struct change *claim,
                    struct task_request *request)
{
    struct admission *admission = admission_new(submission, false, request);
    if (!admission)
        return;
    admission->record->id = id;
    *write_add(&admission->write, claim->kind) = *claim;
    admission_judge(admission);
}
