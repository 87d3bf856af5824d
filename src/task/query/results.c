/* The loop picks the next ids and copies what the table knows. A helper thread reads and writes the rest. */
#include "task/query/results.h"

#include "base/error.h"
#include "base/id.h"
#include "task/core/state.h"
#include "task/query/batch.h"
#include "task/query/lookup.h"

#define PIECE_TASKS 2000
#define PIECE_BYTES ((size_t)1 << 20)

struct results {
    GArray *ids;
    unsigned next;             /* among `ids` */
    struct batch_record batch; /* whose members are being read; `total` is 0 between batches */
    uint32_t members_read;

    struct async_work async;
    void (*done)(const struct results_piece *, void *context);
    void *context;
    GArray *wanted;            /* uint64_t */
    GPtrArray *records;        /* one for each of those; NULL until it is known */
    struct batch_record found; /* the id after the last of `records` has turned out to be this batch */
    GString *lines;
    GError *error;
};

struct results *results_new(GArray *ids)
{
    struct results *results = g_new0(struct results, 1);
    results->ids = g_array_ref(ids);
    results->wanted = g_array_new(false, false, sizeof(uint64_t));
    return results;
}

void results_free(struct results *results)
{
    g_array_unref(results->ids);
    g_array_unref(results->wanted);
    g_free(results);
}

static struct record *outcome_new(uint64_t id, enum task_state state)
{
    return g_memdup2(&(struct record){.id = id, .state = state}, sizeof(struct record));
}

static struct record *outcome_in_table(uint64_t id)
{
    struct task *task = table_find_current(id);
    if (!task)
        return NULL;
    struct record *record = outcome_new(id, task_state(task));
    if (task->stage == STAGE_FINAL) {
        record->result = task->record->result ? g_bytes_ref(task->record->result) : NULL;
        record->error = g_strdup(task->record->error);
    } else if (state_is_final(record->state)) {
        record->state = STATE_RUNNING;
    }
    return record;
}

static GPtrArray *read_missing(struct results *results)
{
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(uint64_t));
    for (unsigned i = 0; i < results->records->len; i++)
        if (!results->records->pdata[i])
            g_array_append_val(ids, g_array_index(results->wanted, uint64_t, i));
    if (!ids->len)
        return record_array_new();
    return store_get_results(engine.store, ids, PIECE_BYTES, &results->error);
}

/* For an id that is no task. False if it is a batch, or the store cannot tell. */
static bool is_gone(struct results *results, uint64_t id)
{
    if (results->batch.total)
        return true;
    if (store_get_batch(engine.store, id, &results->found, &results->error) ||
        results->error->code != ERROR_NOT_FOUND)
        return false;
    g_clear_error(&results->error);
    return true;
}

static void complete_piece(struct async_work *async)
{
    struct results *results = CONTAINER_OF(async, struct results, async);
    g_autoptr(GPtrArray) stored = results->error ? NULL : read_missing(results);
    unsigned count = 0, taken = 0;
    for (; stored && count < results->records->len && results->lines->len < PIECE_BYTES; count++) {
        void **record = &results->records->pdata[count];
        uint64_t id = g_array_index(results->wanted, uint64_t, count);
        if (!*record && taken == stored->len)
            break;
        *record = *record ?: g_steal_pointer(&stored->pdata[taken++]);
        if (!*record && !is_gone(results, id))
            break;
        *record = *record ?: outcome_new(id, STATE_PRUNED);
        outcome_write_json(results->lines, *record);
    }
    g_ptr_array_set_size(results->records, (int)count);
}

static void enter_batch(struct results *results, const struct batch_record *batch)
{
    results->batch = *batch;
    results->members_read = 0;
    results->next++;
}

static void deliver_piece(struct async_work *async)
{
    struct results *results = CONTAINER_OF(async, struct results, async);
    g_autoptr(GPtrArray) records = g_steal_pointer(&results->records);
    g_autoptr(GBytes) lines = g_string_free_to_bytes(g_steal_pointer(&results->lines));
    g_autoptr(GError) error = g_steal_pointer(&results->error);
    if (!results->batch.total)
        results->next += records->len;
    else if ((results->members_read += records->len) == results->batch.total)
        results->batch.total = 0;
    if (results->found.id && !error)
        enter_batch(results, &results->found);
    bool last = !results->batch.total && results->next == results->ids->len;
    results->done(&(struct results_piece){error, records, lines, last}, results->context);
}

static const struct batch *memory_only_batch(const struct results *results, unsigned index)
{
    const struct batch *batch = batch_find(g_array_index(results->ids, uint64_t, index));
    return batch && !batch->durable ? batch : NULL;
}

static void choose_ids(struct results *results)
{
    GArray *wanted = g_array_set_size(results->wanted, 0);
    if (!results->batch.total && results->next < results->ids->len &&
        memory_only_batch(results, results->next))
        enter_batch(results, &memory_only_batch(results, results->next)->record);
    if (results->batch.total) {
        for (uint32_t i = results->members_read; i < results->batch.total && wanted->len < PIECE_TASKS; i++)
            g_array_append_vals(wanted, &(uint64_t){results->batch.id + (i + 1) * ID_STEP}, 1);
        return;
    }
    for (unsigned i = results->next;
         i < results->ids->len && wanted->len < PIECE_TASKS && !memory_only_batch(results, i); i++)
        g_array_append_val(wanted, g_array_index(results->ids, uint64_t, i));
}

void results_read(struct results *results, void (*done)(const struct results_piece *, void *context),
                  void *context)
{
    results->done = done;
    results->context = context;
    results->found.id = 0;
    results->lines = g_string_new(NULL);
    results->records = record_array_new();
    choose_ids(results);
    for (unsigned i = 0; i < results->wanted->len; i++)
        g_ptr_array_add(results->records, outcome_in_table(g_array_index(results->wanted, uint64_t, i)));
    if (engine.stopped)
        error_set(&results->error, ERROR_UNAVAILABLE, TASKD_IS_STOPPING);
    results->async = (struct async_work){.work = complete_piece, .done = deliver_piece};
    engine_async_work_start(&results->async, QUEUE_SLOW);
}

struct gathering {
    struct results *results;
    GByteArray *lines;
    void (*done)(GBytes *lines, const GError *, void *context);
    void *context;
};

static bool add_piece(struct gathering *gathering, const struct results_piece *piece, GError **error)
{
    const struct results *results = gathering->results;
    char id[ID_TEXT_SIZE];
    for (unsigned i = 0; i < piece->records->len; i++) {
        const struct record *record = piece->records->pdata[i];
        if (!state_is_final(record->state))
            return error_set(error, ERROR_BUSY, "task %s has not ended", id_format(record->id, id));
    }
    size_t size, limit = (size_t)engine.settings->limits.payload_bytes;
    const void *data = g_bytes_get_data(piece->lines, &size);
    if (gathering->lines->len + size > limit)
        return error_set(error, ERROR_TOO_LARGE,
                         "the gathered results are larger than the %zu bytes of taskd.limits.payload-size; "
                         "read them with GET /batches/%s/results%s, or raise the limit and retry",
                         limit, results->batch.id ? id_format(results->batch.id, id) : "{id}",
                         results->ids->len > 1 || !results->batch.id ? " and GET /tasks/{id}/result" : "");
    g_byte_array_append(gathering->lines, data, (guint)size);
    return true;
}

static void gather_piece(const struct results_piece *piece, void *context)
{
    struct gathering *gathering = context;
    g_autoptr(GError) error = piece->error ? g_error_copy(piece->error) : NULL;
    if (!error && add_piece(gathering, piece, &error) && !piece->last) {
        results_read(gathering->results, gather_piece, gathering);
        return;
    }
    g_autoptr(GBytes) lines = g_byte_array_free_to_bytes(gathering->lines);
    results_free(gathering->results);
    gathering->done(error ? NULL : lines, error, gathering->context);
    g_free(gathering);
}

void results_gather(GArray *ids, void (*done)(GBytes *lines, const GError *, void *context), void *context)
{
    struct gathering *gathering = g_new(struct gathering, 1);
    *gathering = (struct gathering){results_new(ids), g_byte_array_new(), done, context};
    results_read(gathering->results, gather_piece, gathering);
}
