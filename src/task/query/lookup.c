#include "task/query/lookup.h"

#include "base/error.h"
#include "base/id.h"
#include "task/core/dispatch.h"
#include "task/query/batch.h"
#include "task/service/service.h"

/* How often to read again when the store and the table disagree because a commit came in between. */
#define READS_MAX 4
/* Of a longer list, the rest are woken in later turns of the loop. */
#define WOKEN_AT_ONCE 1000

/* Those who wait for one task or batch, in order of arrival. */
struct wait_list {
    uint64_t id;
    GQueue waiters;
    bool woken; /* it has left `wait_lists`, so later waiters start a new one */
    struct record *record;
};

struct waiter {
    struct task_request *request; /* NULL once abandoned */
    uint64_t id;
    uint8_t subject;
    uint8_t reads;
    bool may_wait;
    bool holds_caller; /* for a caller-runs attempt */
    bool repeats;      /* an earlier submission, whose record may have been pruned */
    bool reading;
    struct wait_list *list;                 /* NULL unless it is parked */
    const struct queue_operations *watcher; /* the queue that was asked to watch the id */
    struct timer deadline;
    GList link;
    /* A submission as it was accepted: its answer if the store can no longer be read. */
    struct record *accepted;
    struct batch_record *accepted_batch;
};

/*
 * One read serves all who ask the same, or a crowd would hold up everyone else's reads. Those who come while
 * it runs wait for the next, since this one may be older than what they have seen.
 */
struct reading {
    uint64_t id;
    enum subject subject;
    enum record_parts parts;
    struct async_work async;
    GQueue waiters;
    unsigned served; /* how many of the first `waiters` it is for */
    struct record *record;
    struct batch_record batch;
    GError *error;
};

static GHashTable *wait_lists; /* by id */
static GHashTable *readings;   /* those under way, by id, subject and parts */

static void look(struct waiter *waiter);

static struct wait_list *find_list(uint64_t id)
{
    return wait_lists && g_hash_table_size(wait_lists) ? g_hash_table_lookup(wait_lists, &id) : NULL;
}

static GError *unknown_id_error(uint64_t id, enum subject subject)
{
    static const char *const nouns[] = {
        [SUBJECT_TASK] = "task", [SUBJECT_BATCH] = "batch", [SUBJECT_EITHER] = "task or batch"};
    char text[ID_TEXT_SIZE];
    return g_error_new(TASKD_ERROR, ERROR_NOT_FOUND,
                       "there is no %s %s; check the id, or it may have finished and been pruned",
                       nouns[subject], id_format(id, text));
}

static void park(struct waiter *waiter, const struct queue_operations *queue)
{
    wait_lists = wait_lists ?: g_hash_table_new(g_int64_hash, g_int64_equal);
    if (!(waiter->list = find_list(waiter->id))) {
        waiter->list = g_memdup2(&(struct wait_list){.id = waiter->id}, sizeof(struct wait_list));
        g_hash_table_add(wait_lists, waiter->list);
    }
    g_queue_push_tail_link(&waiter->list->waiters, &waiter->link);
    waiter->reads = 0;
    waiter->watcher = queue;
    QUEUE_CALL(queue, watch, waiter->id);
}

static void unpark(struct waiter *waiter)
{
    struct wait_list *list = g_steal_pointer(&waiter->list);
    if (!list)
        return;
    g_queue_unlink(&list->waiters, &waiter->link);
    if (!list->waiters.length && !list->woken) {
        g_hash_table_remove(wait_lists, list);
        g_free(list);
    }
    QUEUE_CALL(waiter->watcher, unwatch, waiter->id);
}

static struct task_request *waiter_free(struct waiter *waiter)
{
    struct task_request *request = waiter->request;
    timer_stop(&waiter->deadline);
    record_free(waiter->accepted);
    g_free(waiter->accepted_batch);
    g_free(waiter);
    return request;
}

static void refuse(struct waiter *waiter)
{
    uint64_t id = waiter->id;
    GError *error = waiter->repeats ? NULL : unknown_id_error(id, waiter->subject);
    if (error)
        task_request_fail(waiter_free(waiter), error);
    else
        task_request_reply(waiter_free(waiter), &(struct task_reply){.pruned = id});
}

static void show_task(struct waiter *waiter, struct task *task, const struct record *record)
{
    struct task_view view;
    task_view_open(&view, task, record, waiter->request->parts);
    task_request_reply(waiter_free(waiter), &(struct task_reply){.record = &view.record});
    task_view_close(&view);
}

static bool keeps_waiting(const struct waiter *waiter)
{
    return (waiter->may_wait || waiter->holds_caller) && !engine.stopped;
}

static void read_store(struct async_work *async)
{
    struct reading *reading = CONTAINER_OF(async, struct reading, async);
    if (reading->subject & SUBJECT_TASK)
        reading->record = store_get(engine.store, reading->id, reading->parts | PART_STEPS, &reading->error);
    if (reading->subject & SUBJECT_BATCH && !reading->record &&
        (!reading->error || reading->error->code == ERROR_NOT_FOUND)) {
        g_clear_error(&reading->error);
        store_get_batch(engine.store, reading->id, &reading->batch, &reading->error);
    }
}

/* For a submission that cannot be read back: an error would tell the client that its task never runs. */
static void show_accepted(struct waiter *waiter)
{
    struct record *record = g_steal_pointer(&waiter->accepted);
    g_autofree struct batch_record *batch = g_steal_pointer(&waiter->accepted_batch);
    task_request_reply(waiter_free(waiter), &(struct task_reply){.record = record, .batch = batch});
    record_free(record);
}

/* A shared store shows an outcome to others, and in its batch, before this node hears that it is stored. */
static bool store_may_be_ahead(const struct task *task)
{
    return task && task->stage == STAGE_STORING && !task_is_current(task);
}

static void use_reading(struct waiter *waiter, const struct reading *reading)
{
    struct batch_record batch = reading->batch;
    struct task_reply reply = {.record = reading->record, .batch = reading->record ? NULL : &batch};
    const struct queue_operations *queue = engine.durable_queue;
    struct task *task = reply.record ? table_find_current(waiter->id) : NULL;
    bool live = task || (reply.batch && batch_find(waiter->id));
    bool store_is_current = queue->stored_states & UNFINISHED_STATES;
    bool unreadable = reading->error && reading->error->code != ERROR_NOT_FOUND;
    struct task *held = table_find(waiter->id);
    /* While its outcome is being stored, this node knows more of the attempt than the store does. */
    bool still_storing = store_may_be_ahead(held) && task_view_record_of(held) &&
                         (unreadable || (reply.record && reply.record->state == STATE_RUNNING));

    if (unreadable && queue->watch && keeps_waiting(waiter)) {
        park(waiter, queue);
    } else if (still_storing && !keeps_waiting(waiter) &&
               task_request_may_see(waiter->request, held->class->owner)) {
        show_task(waiter, held, task_view_record_of(held));
    } else if (reading->error && (waiter->accepted || waiter->accepted_batch)) {
        show_accepted(waiter);
    } else if (unreadable) {
        task_request_fail(waiter_free(waiter), g_error_copy(reading->error));
    } else if (reading->error || !task_request_may_see(waiter->request, reply.record ? reply.record->owner
                                                                                     : reply.batch->owner)) {
        refuse(waiter);
    } else if (!live && !store_is_current && !task_reply_is_final(&reply) && waiter->reads < READS_MAX) {
        look(waiter);
    } else if ((live || !task_reply_is_final(&reply)) && keeps_waiting(waiter)) {
        park(waiter, queue);
    } else if (task) {
        show_task(waiter, task, reply.record);
    } else {
        if (reply.batch && !store_is_current)
            batch_add_live_states(&batch);
        task_request_reply(waiter_free(waiter), &reply);
    }
}

static void read_for_waiters(struct reading *reading)
{
    reading->served = MIN(reading->waiters.length, WOKEN_AT_ONCE);
    engine_async_work_start(&reading->async, QUEUE_QUICK);
}

static void store_was_read(struct async_work *async)
{
    struct reading *reading = CONTAINER_OF(async, struct reading, async);
    for (; reading->served; reading->served--) {
        struct waiter *waiter = g_queue_pop_head_link(&reading->waiters)->data;
        waiter->reading = false;
        if (waiter->request)
            use_reading(waiter, reading);
        else
            waiter_free(waiter);
    }
    record_free(g_steal_pointer(&reading->record));
    g_clear_error(&reading->error);
    if (reading->waiters.length)
        read_for_waiters(reading);
    else
        g_hash_table_remove(readings, reading);
}

static gboolean reads_the_same(const void *left, const void *right)
{
    const struct reading *a = left, *b = right;
    return a->id == b->id && a->subject == b->subject && a->parts == b->parts;
}

static void start_reading(struct waiter *waiter)
{
    struct reading wanted = {waiter->id, waiter->subject, waiter->request->parts,
                             .async = {.work = read_store, .done = store_was_read}};
    readings = readings ?: g_hash_table_new_full(g_int64_hash, reads_the_same, g_free, NULL);
    struct reading *under_way = g_hash_table_lookup(readings, &wanted);
    struct reading *reading = under_way ?: g_memdup2(&wanted, sizeof wanted);
    waiter->reading = true;
    waiter->reads++;
    g_queue_push_tail_link(&reading->waiters, &waiter->link);
    if (!under_way) {
        g_hash_table_add(readings, reading);
        read_for_waiters(reading);
    }
}

static void look(struct waiter *waiter)
{
    struct task *task = waiter->subject & SUBJECT_TASK ? table_find(waiter->id) : NULL;
    struct batch *batch = !task && waiter->subject & SUBJECT_BATCH ? batch_find(waiter->id) : NULL;
    if (!task && !batch) {
        start_reading(waiter);
    } else if (!task_request_may_see(waiter->request, task ? task->class->owner : batch->record.owner)) {
        refuse(waiter);
    } else if (keeps_waiting(waiter) && (task ? task->stage != STAGE_FINAL : batch->unfinished > 0)) {
        park(waiter, queue_for(task ? task->durable : batch->durable));
    } else if (task && task_view_record_of(task) && !store_may_be_ahead(task)) {
        show_task(waiter, task, task_view_record_of(task));
    } else if (batch && !batch->durable) {
        struct batch_record record = batch->record;
        batch_add_live_states(&record);
        task_request_reply(waiter_free(waiter), &(struct task_reply){.batch = &record});
    } else {
        start_reading(waiter);
    }
}

static void look_again(struct waiter *waiter)
{
    if (!waiter->reading) {
        unpark(waiter);
        look(waiter);
    }
}

static void time_is_up(struct timer *timer)
{
    struct waiter *waiter = CONTAINER_OF(timer, struct waiter, deadline);
    waiter->may_wait = false;
    look_again(waiter);
}

static struct waiter *waiter_new(uint64_t id, enum subject subject, struct task_request *request)
{
    struct waiter *waiter = g_new(struct waiter, 1);
    *waiter = (struct waiter){request,
                              id,
                              subject,
                              .may_wait = request->wait_ms > 0,
                              .deadline.fire = time_is_up,
                              .link.data = waiter};
    request->waiter = waiter;
    if (waiter->may_wait && request->wait_ms != WAIT_FOREVER)
        timer_start(&waiter->deadline, request->wait_ms * 1000);
    return waiter;
}

void lookup(uint64_t id, enum subject subject, struct task_request *request)
{
    look(waiter_new(id, subject, request));
}

void lookup_accepted_task(const struct record *record, bool holds_caller, struct task_request *request)
{
    struct waiter *waiter = waiter_new(record->id, SUBJECT_TASK, request);
    struct record light = *record;
    light.payload = NULL;
    waiter->accepted = record_copy(&light);
    waiter->holds_caller = holds_caller;
    look(waiter);
}

void lookup_accepted_batch(const struct batch_record *batch, struct task_request *request)
{
    struct waiter *waiter = waiter_new(batch->id, SUBJECT_BATCH, request);
    waiter->accepted_batch = g_memdup2(batch, sizeof *batch);
    look(waiter);
}

void lookup_repeated(uint64_t id, enum subject subject, struct task_request *request)
{
    struct waiter *waiter = waiter_new(id, subject, request);
    waiter->repeats = true;
    look(waiter);
}

void tasks_get(uint64_t id, struct task_request *request)
{
    lookup(id, SUBJECT_TASK, request);
}

void batches_get(uint64_t id, struct task_request *request)
{
    lookup(id, SUBJECT_BATCH, request);
}

void task_request_hurry(struct task_request *request)
{
    request->wait_ms = 0;
    if (request->waiter) {
        request->waiter->holds_caller = false;
        time_is_up(&request->waiter->deadline);
    }
}

void task_request_abandon(struct task_request *request)
{
    struct waiter *waiter = g_steal_pointer(&request->waiter);
    if (!waiter)
        return;
    unpark(waiter);
    timer_stop(&waiter->deadline);
    waiter->request = NULL;
    if (!waiter->reading)
        waiter_free(waiter);
}

/* False if the list was empty, and has been freed. */
static bool wake_first(struct wait_list *list, const struct record *record)
{
    struct waiter *waiter = g_queue_peek_head(&list->waiters);
    if (!waiter) {
        record_free(list->record);
        g_free(list);
        return false;
    }
    unpark(waiter);
    waiter->holds_caller = false;
    if (record)
        task_request_reply(waiter_free(waiter), &(struct task_reply){.record = record});
    else
        look(waiter);
    return true;
}

static GQueue long_lists;

static bool wake_from_long_list(UNUSED struct stepper *stepper)
{
    struct wait_list *list = g_queue_peek_head(&long_lists);
    if (list && !wake_first(list, list->record))
        g_queue_pop_head(&long_lists);
    return list;
}

void waiters_wake(uint64_t id, const struct record *record)
{
    static struct stepper stepper = {.step = wake_from_long_list};
    struct wait_list *list = find_list(id);
    if (!list)
        return;
    list->woken = g_hash_table_remove(wait_lists, list);
    for (int woken = 0; woken < WOKEN_AT_ONCE; woken++)
        if (!wake_first(list, record))
            return;
    list->record = record ? record_copy(record) : NULL;
    g_queue_push_tail(&long_lists, list);
    stepper_start(&stepper);
}

void waiters_observe(struct task *task, enum stage from)
{
    bool left_unfinished = task->stage == STAGE_GONE && from == STAGE_STORING;
    bool attempt_is_over = task->caller_waits && task->stage != STAGE_MOVING;
    task->caller_waits &= !attempt_is_over;
    if (task->stage == STAGE_STORING)
        task->has_waiters = find_list(task->id);
    if (task->stage == STAGE_FINAL)
        waiters_wake(task->id, task->record);
    else if (left_unfinished || attempt_is_over)
        waiters_wake(task->id, NULL);
}

void waiters_answer_all(void)
{
    g_autoptr(GList) lists = wait_lists ? g_hash_table_get_keys(wait_lists) : NULL;
    for (const GList *item = lists; item; item = item->next) {
        struct wait_list *list = item->data;
        list->woken = g_hash_table_remove(wait_lists, list);
        g_queue_push_tail(&long_lists, list);
    }
    while (wake_from_long_list(NULL))
        continue;
}

struct blocking_lookup {
    struct blocking_call call;
    struct task_request request;
    uint64_t id;
    struct record *record;
    GError *error;
};

static void wake_caller(struct task_request *request, const struct task_reply *reply)
{
    struct blocking_lookup *blocking = CONTAINER_OF(request, struct blocking_lookup, request);
    if (!reply->error)
        blocking->record = record_copy(reply->record);
    else if (reply->error->code != ERROR_NOT_FOUND)
        blocking->error = g_error_copy(reply->error);
    loop_answer(&blocking->call);
}

static void look_for_caller(struct message *message)
{
    struct blocking_lookup *blocking = CONTAINER_OF(message, struct blocking_lookup, call.message);
    lookup(blocking->id, SUBJECT_TASK, &blocking->request);
}

struct record *lookup_blocking(uint64_t id, int64_t wait_ms, GError **error)
{
    struct blocking_lookup blocking = {.request = {wake_caller, .wait_ms = wait_ms}, .id = id};
    loop_ask(&blocking.call, look_for_caller);
    if (blocking.error)
        g_propagate_error(error, blocking.error);
    return blocking.record;
}
