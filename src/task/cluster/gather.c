/* Makes the payloads of tasks that gather, one payload at a time. sql/parents.sql has the store's side. */
#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "model/follow_up.h"
#include "task/attempt/run.h"
#include "task/cluster/internal.h"
#include "task/core/task_type.h"
#include "task/query/results.h"

static GPtrArray *fetched; /* shared with the job's thread */

static struct {
    GPtrArray *tasks; /* records with only `id` and `after`; NULL between rounds */
    unsigned next;
    GArray *ids; /* neighbours with the same parents, whose turn it is */
    struct store_write write;
    /* The latest payload, so that the store keeps one copy for any number of tasks. */
    GBytes *lines;
    uint64_t source;

    /* For those that fail. */
    char *error;
    struct async_work reading;
    GPtrArray *records;
    unsigned unstored;
} gathering;

static void gather_next(void);

static void payload_stored(UNUSED struct store_write *write, UNUSED enum write_result result)
{
    engine.async_pending--;
    gather_next();
}

static void store_payload(GBytes *lines)
{
    if (lines && !(gathering.lines && g_bytes_equal(lines, gathering.lines))) {
        g_bytes_unref(gathering.lines);
        gathering.lines = g_bytes_ref(lines);
        gathering.source = id_take(1);
    }
    gathering.write = (struct store_write){.done = payload_stored};
    *write_add(&gathering.write, CHANGE_UNBLOCK) =
        (struct change){CHANGE_UNBLOCK, .payload = lines ? gathering.lines : NULL, .source = gathering.source,
                        .ids = gathering.ids};
    engine.async_pending++;
    store_write(engine.store, &gathering.write);
}

struct failing {
    struct store_write write;
    struct record *record;
    struct follow_up follow_up;
};

static void count_failure_stored(void)
{
    if (--gathering.unstored)
        return;
    g_clear_pointer(&gathering.records, g_ptr_array_unref);
    g_clear_pointer(&gathering.error, g_free);
    engine.async_pending--;
    gather_next();
}

static void failure_stored(struct store_write *write, enum write_result result)
{
    g_autofree struct failing *failure = CONTAINER_OF(write, struct failing, write);
    if (result == WRITE_DONE) {
        task_type_get(failure->record->type)->ended[STATE_FAILED]++;
        failure_log_add(failure->record);
        follow_up_start(&failure->follow_up);
    }
    follow_up_drop(&failure->follow_up);
    count_failure_stored();
}

static void read_records(UNUSED struct async_work *async)
{
    gathering.records =
        store_get_many(cluster_store(), &g_array_index(gathering.ids, uint64_t, 0), gathering.ids->len, NULL);
}

static void store_failures(UNUSED struct async_work *async)
{
    engine.async_pending++;
    gathering.unstored = 1;
    for (unsigned i = 0; gathering.records && !engine.stopped && i < gathering.records->len; i++) {
        struct record *record = gathering.records->pdata[i];
        g_clear_pointer(&record->reason, g_free);
        record_end(record, STATE_FAILED, gathering.error, clock_wall_ms());
        struct failing *failure = g_new(struct failing, 1);
        *failure = (struct failing){{.done = failure_stored}, .record = record};
        *write_add(&failure->write, CHANGE_END) =
            (struct change){CHANGE_END, STATE_FAILED, record->id, .text = record->error};
        failure->follow_up = follow_up_prepare(
            follow_up_of_outcome(record, task_type_get(record->type)->settings), &failure->write);
        gathering.unstored++;
        store_write(engine.store, &failure->write);
    }
    count_failure_stored();
}

/* A task that is passed over here, or whose write fails, is claimed again later. */
static void gathered(GBytes *lines, const GError *error, UNUSED void *context)
{
    if (engine.stopped || (error && error->code != ERROR_BUSY && error->code != ERROR_TOO_LARGE)) {
        gather_next();
    } else if (error && error->code == ERROR_TOO_LARGE) {
        gathering.error = g_strdup(error->message);
        gathering.reading = (struct async_work){.work = read_records, .done = store_failures};
        engine_async_work_start(&gathering.reading, QUEUE_SLOW);
    } else {
        store_payload(lines);
    }
}

static const struct record *task_at(unsigned index)
{
    return gathering.tasks->pdata[index];
}

static void gather_next(void)
{
    g_clear_pointer(&gathering.ids, g_array_unref);
    if (engine.stopped || gathering.next == gathering.tasks->len) {
        if (engine.stopped || !gathering.next)
            g_clear_pointer(&gathering.lines, g_bytes_unref);
        else
            gather_notify(NOTIFY_GATHER);
        g_clear_pointer(&gathering.tasks, g_ptr_array_unref);
        return;
    }
    GArray *after = task_at(gathering.next)->after;
    gathering.ids = ids_new();
    for (; gathering.next < gathering.tasks->len && ids_equal(task_at(gathering.next)->after, after);
         gathering.next++)
        g_array_append_val(gathering.ids, task_at(gathering.next)->id);
    results_gather(after, gathered, NULL);
}

static bool is_idle(void)
{
    return !gathering.ids && !engine.stopping;
}

static bool claim(GError **error)
{
    fetched = shared_claim_gatherers(cluster_store(), error);
    return fetched != NULL;
}

static void claimed(bool worked)
{
    if (!worked)
        return;
    gathering.tasks = g_steal_pointer(&fetched);
    gathering.next = 0;
    gather_next();
}

void gather_notify(enum notification notified)
{
    static struct db_job claiming = {"find the tasks that gather", DB_THREAD_WATCH, is_idle, claim,
                                     .done = claimed};
    if (notified & NOTIFY_GATHER)
        db_job_request(&claiming);
}
