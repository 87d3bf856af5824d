#include "task/lookup.h"

#include "base/error.h"
#include "base/id.h"
#include "task/batch.h"
#include "task/cluster.h"
#include "task/crowd.h"
#include "task/kind.h"
#include "task/state.h"
#include "task/view.h"

/* How often to read again when the store and the table disagree because a commit came in between. */
#define MOST_READS 4

struct waiter {
    struct inquiry *inquiry; /* NULL once abandoned */
    uint64_t id;
    uint8_t subject;
    uint8_t reads;
    bool patient;
    bool holds_caller; /* for a caller-runs attempt */
    bool repeats;      /* an earlier submission, whose record may have been pruned */
    bool parked;
    bool reading;
    bool watches_cluster;
    struct timer deadline;
    GList link;
    /* A submission as it was accepted: its answer if the store can no longer be read. */
    struct record *accepted;
    struct batch_record *accepted_batch;
};

struct reading {
    struct errand errand;
    struct waiter *waiter;
    enum subject subject;
    enum record_parts parts;
    struct record *record;
    struct batch_record batch;
    GError *error;
};

static void look(struct waiter *waiter);

static GError *unknown_id_error(uint64_t id, enum subject subject)
{
    static const char *const nouns[] = {
        [SUBJECT_TASK] = "task", [SUBJECT_BATCH] = "batch", [SUBJECT_EITHER] = "task or batch"};
    char text[ID_TEXT_SIZE];
    return g_error_new(TASKD_ERROR, ERROR_NOT_FOUND,
                       "there is no %s %s; check the id, or it may have finished and been pruned",
                       nouns[subject], id_format(id, text));
}

static void park(struct waiter *waiter, bool anywhere)
{
    crowd_join(waiter->id, &waiter->link);
    waiter->parked = true;
    waiter->reads = 0;
    waiter->watches_cluster = anywhere;
    if (anywhere)
        cluster_watch(waiter->id);
}

static void unpark(struct waiter *waiter)
{
    if (!waiter->parked)
        return;
    crowd_leave(waiter->id, &waiter->link);
    waiter->parked = false;
    if (waiter->watches_cluster)
        cluster_unwatch(waiter->id);
}

static struct inquiry *waiter_free(struct waiter *waiter)
{
    struct inquiry *inquiry = waiter->inquiry;
    timer_stop(&waiter->deadline);
    record_free(waiter->accepted);
    g_free(waiter->accepted_batch);
    g_free(waiter);
    return inquiry;
}

static void refuse(struct waiter *waiter)
{
    uint64_t id = waiter->id;
    GError *error = waiter->repeats ? NULL : unknown_id_error(id, waiter->subject);
    if (error)
        inquiry_fail(waiter_free(waiter), error);
    else
        inquiry_answer(waiter_free(waiter), &(struct answer){.pruned = id});
}

static void show_task(struct waiter *waiter, struct task *task, const struct record *record)
{
    struct task_view view;
    task_view_open(&view, task, record, waiter->inquiry->parts);
    inquiry_answer(waiter_free(waiter), &(struct answer){.record = &view.record});
    task_view_close(&view);
}

static bool keeps_waiting(const struct waiter *waiter)
{
    return (waiter->patient || waiter->holds_caller) && !engine.stopped;
}

static void read_store(struct errand *errand)
{
    struct reading *reading = CONTAINER_OF(errand, struct reading, errand);
    if (reading->subject & SUBJECT_TASK)
        reading->record = store_get(engine.store, reading->waiter->id, reading->parts, &reading->error);
    if (reading->subject & SUBJECT_BATCH && !reading->record &&
        (!reading->error || reading->error->code == ERROR_NOT_FOUND)) {
        g_clear_error(&reading->error);
        store_get_batch(engine.store, reading->waiter->id, &reading->batch, &reading->error);
    }
}

/* An error would tell the client that the task never runs. */
static void show_accepted(struct waiter *waiter)
{
    struct record *record = g_steal_pointer(&waiter->accepted);
    g_autofree struct batch_record *batch = g_steal_pointer(&waiter->accepted_batch);
    inquiry_answer(waiter_free(waiter), &(struct answer){.record = record, .batch = batch});
    record_free(record);
}

static void use_reading(struct waiter *waiter, struct reading *reading)
{
    struct answer answer = {.record = reading->record, .batch = reading->record ? NULL : &reading->batch};
    struct task *task = engine.shared || !answer.record ? NULL : table_find(waiter->id);
    bool live = task || (!engine.shared && answer.batch && batch_find(waiter->id));
    bool unreadable = reading->error && reading->error->code != ERROR_NOT_FOUND;

    if (unreadable && engine.shared && keeps_waiting(waiter)) {
        park(waiter, true);
    } else if (reading->error && (waiter->accepted || waiter->accepted_batch)) {
        show_accepted(waiter);
    } else if (unreadable) {
        inquiry_fail(waiter_free(waiter), g_steal_pointer(&reading->error));
    } else if (reading->error || !inquiry_may_see(waiter->inquiry, answer.record ? answer.record->owner
                                                                                 : answer.batch->owner)) {
        refuse(waiter);
    } else if (!live && !engine.shared && !answer_is_final(&answer) && waiter->reads < MOST_READS) {
        look(waiter);
    } else if ((live || !answer_is_final(&answer)) && keeps_waiting(waiter)) {
        park(waiter, engine.shared);
    } else if (task) {
        show_task(waiter, task, answer.record);
    } else {
        if (answer.batch && !engine.shared)
            batch_add_live_states(&reading->batch);
        inquiry_answer(waiter_free(waiter), &answer);
    }
}

static void store_was_read(struct errand *errand)
{
    g_autofree struct reading *reading = CONTAINER_OF(errand, struct reading, errand);
    struct waiter *waiter = reading->waiter;
    engine_errand_done();
    waiter->reading = false;
    if (waiter->inquiry)
        use_reading(waiter, reading);
    else
        waiter_free(waiter);
    record_free(reading->record);
    g_clear_error(&reading->error);
}

static void start_reading(struct waiter *waiter)
{
    struct reading *reading = g_new(struct reading, 1);
    *reading = (struct reading){
        {read_store, store_was_read, {0}}, waiter, waiter->subject, .parts = waiter->inquiry->parts};
    waiter->reading = true;
    waiter->reads++;
    engine_errand_start(&reading->errand, ERRAND_QUICK);
}

static void look(struct waiter *waiter)
{
    struct task *task = waiter->subject & SUBJECT_TASK ? table_find(waiter->id) : NULL;
    struct batch *batch = !task && waiter->subject & SUBJECT_BATCH ? batch_find(waiter->id) : NULL;
    if (!task && !batch) {
        start_reading(waiter);
    } else if (!inquiry_may_see(waiter->inquiry, task ? task->lane->owner : batch->record.owner)) {
        refuse(waiter);
    } else if (keeps_waiting(waiter) && (task ? task->stage != STAGE_FINAL : batch->unfinished > 0)) {
        park(waiter, task && task_is_claimed(task));
    } else if (task && task_view_record_of(task)) {
        show_task(waiter, task, task_view_record_of(task));
    } else if (batch && !batch->durable) {
        struct batch_record record = batch->record;
        batch_add_live_states(&record);
        inquiry_answer(waiter_free(waiter), &(struct answer){.batch = &record});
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
    waiter->patient = false;
    look_again(waiter);
}

static struct waiter *waiter_new(uint64_t id, enum subject subject, struct inquiry *inquiry)
{
    struct waiter *waiter = g_new(struct waiter, 1);
    *waiter = (struct waiter){inquiry,
                              id,
                              subject,
                              .patient = inquiry->wait_ms > 0,
                              .deadline.fire = time_is_up,
                              .link.data = waiter};
    inquiry->waiter = waiter;
    if (waiter->patient && inquiry->wait_ms != WAIT_FOREVER)
        timer_start(&waiter->deadline, inquiry->wait_ms * 1000);
    return waiter;
}

void lookup(uint64_t id, enum subject subject, struct inquiry *inquiry)
{
    look(waiter_new(id, subject, inquiry));
}

void lookup_accepted_task(const struct record *record, bool holds_caller, struct inquiry *inquiry)
{
    struct waiter *waiter = waiter_new(record->id, SUBJECT_TASK, inquiry);
    struct record light = *record;
    light.payload = NULL;
    waiter->accepted = record_copy(&light);
    waiter->holds_caller = holds_caller;
    look(waiter);
}

void lookup_accepted_batch(const struct batch_record *batch, struct inquiry *inquiry)
{
    struct waiter *waiter = waiter_new(batch->id, SUBJECT_BATCH, inquiry);
    waiter->accepted_batch = g_memdup2(batch, sizeof *batch);
    look(waiter);
}

void lookup_repeated(uint64_t id, enum subject subject, struct inquiry *inquiry)
{
    struct waiter *waiter = waiter_new(id, subject, inquiry);
    waiter->repeats = true;
    look(waiter);
}

void tasks_get(uint64_t id, struct inquiry *inquiry)
{
    lookup(id, SUBJECT_TASK, inquiry);
}

void batches_get(uint64_t id, struct inquiry *inquiry)
{
    lookup(id, SUBJECT_BATCH, inquiry);
}

void inquiry_hurry(struct inquiry *inquiry)
{
    inquiry->wait_ms = 0;
    if (inquiry->waiter) {
        inquiry->waiter->holds_caller = false;
        time_is_up(&inquiry->waiter->deadline);
    }
}

void inquiry_abandon(struct inquiry *inquiry)
{
    struct waiter *waiter = g_steal_pointer(&inquiry->waiter);
    if (!waiter)
        return;
    unpark(waiter);
    timer_stop(&waiter->deadline);
    waiter->inquiry = NULL;
    if (!waiter->reading)
        waiter_free(waiter);
}

/* An answer can end or add other waits, so this counts first and looks each waiter up afresh. */
void waiters_wake(uint64_t id, const struct record *record)
{
    const GQueue *crowd = crowd_of(id);
    for (unsigned left = crowd ? crowd->length : 0; left && crowd; left--) {
        struct waiter *waiter = crowd->head->data;
        unpark(waiter);
        waiter->holds_caller = false;
        if (record)
            inquiry_answer(waiter_free(waiter), &(struct answer){.record = record});
        else
            look(waiter);
        crowd = crowd_of(id);
    }
}

void waiters_ended_elsewhere(uint64_t id)
{
    /* If it ended here, the outcome's own write will say so. */
    if (!table_find(id))
        waiters_wake(id, NULL);
}

void waiters_dismiss(void)
{
    g_autoptr(GArray) ids = crowd_ids();
    for (unsigned i = 0; i < ids->len; i++)
        waiters_wake(g_array_index(ids, uint64_t, i), NULL);
}
