
#include "base/error.h"
#include "base/id.h"
#include "task/core/memory.h"
#include "task/local/internal.h"
#include "task/query/batch.h"
#include "task/query/lookup.h"

#define ASK_AGAIN_US 1000000

struct parent {
    struct task_request request;
    struct timer again;
    struct dependency *dependency;
    uint64_t id;
    bool ended;  /* though how it ended may still have to be read */
    bool pinned; /* it is memory-only; the store spares the others by itself */
};

/* One wait for each parent. Neighbours in a batch share it, and so go on in their order. */
struct dependency {
    GArray *task_ids; /* some may have left since */
    unsigned tasks;   /* those that have not */
    uint64_t batch;
    GArray *after;
    bool asked;
    unsigned released; /* of `task_ids`, once it is decided */
    GBytes *payload;
    char *failure;
    const struct parent *failed; /* the first in `after`, whichever look-up returns first */
    unsigned unread;             /* parents that had ended before they were asked for */
    bool inherits;
    unsigned open;
    unsigned count;
    struct parent parents[];
};

struct unblocking {
    struct store_write write;
    struct task *task;
    GBytes *payload;
};

static GHashTable *dependency_of; /* by task */
static struct dependency *newest; /* NULL once it is freed */
/* Decided ones. Their tasks go on in steps, so that neither a long chain recurses nor a great many stall the
 * loop. */
static GQueue decided;

static void dependency_free(struct dependency *dependency)
{
    if (newest == dependency)
        newest = NULL;
    for (unsigned i = 0; i < dependency->count; i++) {
        task_request_abandon(&dependency->parents[i].request);
        timer_stop(&dependency->parents[i].again);
        if (dependency->parents[i].pinned)
            memory_unpin(dependency->parents[i].id);
    }
    g_array_unref(dependency->task_ids);
    g_array_unref(dependency->after);
    g_bytes_unref(dependency->payload);
    g_free(dependency->failure);
    g_free(dependency);
}

static bool is_decided(const struct dependency *dependency)
{
    return (dependency->failure && !dependency->unread) || !dependency->open;
}

void parents_forget(struct task *task)
{
    struct dependency *dependency = g_hash_table_lookup(dependency_of, task);
    g_hash_table_remove(dependency_of, task);
    if (--dependency->tasks == 0 && !is_decided(dependency))
        dependency_free(dependency);
}

static void unblocked(struct store_write *write, UNUSED enum write_result result)
{
    g_autofree struct unblocking *unblocking = CONTAINER_OF(write, struct unblocking, write);
    g_bytes_unref(unblocking->payload);
    gates_resume(unblocking->task);
}

static void unblock(struct task *task, GBytes *payload)
{
    task->blocked = false;
    if (task->durable) {
        struct unblocking *unblocking = g_new(struct unblocking, 1);
        *unblocking =
            (struct unblocking){{.done = unblocked, .must_persist = true, .deferrable = true}, task, payload};
        struct change *change = write_add(&unblocking->write, CHANGE_UNBLOCK);
        change->id = task->id;
        change->payload = payload;
        task_transition(task, STAGE_STORING);
        store_write(engine.store, &unblocking->write);
        return;
    }
    struct record *record = task_take_record(task);
    record->blocked = false;
    if (payload) {
        g_bytes_unref(record->payload);
        record->payload = payload;
    }
    task_keep_record(task, record);
    gates_advance(task);
}

static bool release_next(UNUSED struct stepper *stepper)
{
    struct dependency *dependency = g_queue_peek_head(&decided);
    if (!dependency)
        return false;
    if (dependency->released == dependency->task_ids->len) {
        dependency_free(g_queue_pop_head(&decided));
        return true;
    }
    struct task *task = table_find(g_array_index(dependency->task_ids, uint64_t, dependency->released++));
    if (!task || g_hash_table_lookup(dependency_of, task) != dependency)
        return true;
    task_withdraw(task);
    if (dependency->failure)
        local_end(task, STATE_CANCELLED, dependency->failure, NULL);
    else
        unblock(task, dependency->payload ? g_bytes_ref(dependency->payload) : NULL);
    return true;
}

static char *describe_failure(uint64_t parent, const struct task_reply *reply)
{
    char id[ID_TEXT_SIZE];
    id_format(parent, id);
    if (reply->error)
        return g_strdup_printf(AFTER_UNKNOWN, id);
    if (reply->batch && reply->batch->states[STATE_SUCCEEDED] < reply->batch->total) {
        g_autofree char *count =
            g_strdup_printf("%u", reply->batch->total - reply->batch->states[STATE_SUCCEEDED]);
        return g_strdup_printf(AFTER_BATCH, id, count);
    }
    if (reply->record && reply->record->state != STATE_SUCCEEDED)
        return g_strdup_printf(AFTER_TASK, id, state_name(reply->record->state));
    return NULL;
}

static void ask(struct timer *timer)
{
    struct parent *parent = CONTAINER_OF(timer, struct parent, again);
    lookup(parent->id, SUBJECT_EITHER, &parent->request);
}

static void note_end(struct parent *parent, const struct task_reply *reply)
{
    struct dependency *dependency = parent->dependency;
    dependency->open--;
    if (dependency->failed && dependency->failed < parent)
        return;
    char *failure = describe_failure(parent->id, reply);
    if (failure) {
        g_free(dependency->failure);
        dependency->failure = failure;
        dependency->failed = parent;
    } else if (dependency->inherits && reply->record && reply->record->result) {
        dependency->payload = g_bytes_ref(reply->record->result);
    }
}

static void parent_ended(struct task_request *request, const struct task_reply *reply)
{
    struct parent *parent = CONTAINER_OF(request, struct parent, request);
    struct dependency *dependency = parent->dependency;
    if (engine.stopped || is_decided(dependency))
        return;
    dependency->unread -= parent->ended;
    parent->ended = reply->error ? reply->error->code == ERROR_NOT_FOUND : task_reply_is_final(reply);
    request->wait_ms = WAIT_FOREVER;
    if (parent->ended)
        note_end(parent, reply);
    else
        timer_start(&parent->again, reply->error ? ASK_AGAIN_US : 0);
    if (!is_decided(dependency))
        return;
    static struct stepper releasing = {.step = release_next};
    g_queue_push_tail(&decided, dependency);
    stepper_start(&releasing);
}

/* The store gives a durable task its stored parent's result by itself, so that is not read here. */
static struct dependency *dependency_new(const struct record *record, bool durable)
{
    unsigned count = record->after->len;
    struct dependency *dependency = g_malloc0(sizeof *dependency + count * sizeof(struct parent));
    dependency->task_ids = g_array_new(false, false, sizeof(uint64_t));
    dependency->batch = record->batch;
    dependency->after = g_array_ref(record->after);
    dependency->inherits = record->inherits;
    dependency->open = dependency->count = count;
    for (unsigned i = 0; i < count; i++) {
        uint64_t id = g_array_index(record->after, uint64_t, i);
        const struct task *parent = table_find(id);
        dependency->parents[i] = (struct parent){
            .request = {parent_ended, .parts = record->inherits && !durable ? PART_RESULT : 0},
            .again.fire = ask,
            .dependency = dependency,
            .id = id,
            .pinned = parent && !parent->durable,
        };
        if (dependency->parents[i].pinned)
            memory_pin(id);
    }
    return dependency;
}

void parents_register(struct task *task, const struct record *record)
{
    if (!task->blocked)
        return;
    if (!newest || !record->batch || newest->batch != record->batch || newest->inherits != record->inherits ||
        !ids_equal(newest->after, record->after))
        newest = dependency_new(record, task->durable);
    g_array_append_val(newest->task_ids, task->id);
    newest->tasks++;
    if (!dependency_of)
        dependency_of = g_hash_table_new(NULL, NULL);
    g_hash_table_insert(dependency_of, task, newest);
}

static bool has_ended(uint64_t id)
{
    const struct task *task = table_find(id);
    const struct batch *batch = batch_find(id);
    return task ? task->stage == STAGE_FINAL : batch ? !batch->unfinished : !engine.durable_queue->watch;
}

void parents_await(struct task *task)
{
    struct dependency *dependency = g_hash_table_lookup(dependency_of, task);
    if (dependency->asked)
        return;
    dependency->asked = true;
    for (unsigned i = 0; i < dependency->count; i++) {
        struct parent *parent = &dependency->parents[i];
        parent->ended = has_ended(parent->id);
        /* If it is retried meanwhile, its look-up must not hold back another parent's failure. */
        parent->request.wait_ms = parent->ended ? 0 : WAIT_FOREVER;
        dependency->unread += parent->ended;
    }
    for (unsigned i = 0; i < dependency->count; i++)
        ask(&dependency->parents[i].again);
}

uint64_t parents_first_open(const struct task *task)
{
    const struct dependency *dependency = g_hash_table_lookup(dependency_of, task);
    unsigned i = 0;
    while (i + 1 < dependency->count && dependency->parents[i].ended)
        i++;
    return dependency->parents[i].id;
}
