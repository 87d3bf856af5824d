/*
 * A dependency waits for each parent, is then decided, gathers its payload if it must, and lets its tasks go.
 * They stay blocked throughout, so retention spares the parents, and a restart begins again from the top.
 */
#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "task/attempt/run.h"
#include "task/core/memory.h"
#include "task/local/internal.h"
#include "task/query/batch.h"
#include "task/query/lookup.h"
#include "task/query/results.h"

#define ASK_AGAIN_US 1000000
/* No more payloads are gathered while this much of them waits for the store. */
#define UNSTORED_BYTES_MAX ((size_t)8 << 20)

struct parent {
    struct task_request request;
    struct timer again;
    struct dependency *dependency;
    uint64_t id;
    bool ended;  /* though how it ended may still have to be read */
    bool pinned; /* it is memory-only; the store spares the others by itself */
    bool members_pinned;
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
    bool gather;
    bool too_large;   /* what was gathered; `failure` says so */
    bool had_to_wait; /* in this round of look-ups */
    enum run_if run_if;
    uint64_t source;         /* names a gathered payload, so that the store keeps one copy */
    struct message *barrier; /* if set, it has no tasks, and only marks a point in `decided` */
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
static GQueue ungathered;  /* decided ones that lack their payload */
static unsigned gathering; /* how many of those were there when the read under way began */
static size_t unstored_bytes;

static void gather_next(void);

static void count_unstored(GBytes *payload, int sign)
{
    unstored_bytes += payload ? (size_t)sign * g_bytes_get_size(payload) : 0;
    if (sign < 0)
        gather_next();
}

static void dependency_free(struct dependency *dependency)
{
    if (newest == dependency)
        newest = NULL;
    for (unsigned i = 0; i < dependency->count; i++) {
        task_request_abandon(&dependency->parents[i].request);
        timer_stop(&dependency->parents[i].again);
        if (dependency->parents[i].pinned)
            memory_unpin(dependency->parents[i].id);
        if (dependency->parents[i].members_pinned)
            memory_unpin_members(dependency->parents[i].id);
    }
    if (dependency->gather)
        count_unstored(dependency->payload, -1);
    g_array_unref(dependency->task_ids);
    g_array_unref(dependency->after);
    g_bytes_unref(dependency->payload);
    g_free(dependency->failure);
    g_free(dependency);
}

static bool is_decided(const struct dependency *dependency)
{
    return !dependency->open ||
           (dependency->run_if == RUN_IF_SUCCEEDED && dependency->failure && !dependency->unread);
}

void parents_forget(struct task *task)
{
    struct dependency *dependency = NULL;
    if (!g_hash_table_steal_extended(dependency_of, task, NULL, (void **)&dependency))
        return;
    if (--dependency->tasks == 0 && !is_decided(dependency))
        dependency_free(dependency);
}

static void unblocked(struct store_write *write, UNUSED enum write_result result)
{
    g_autofree struct unblocking *unblocking = CONTAINER_OF(write, struct unblocking, write);
    count_unstored(unblocking->payload, -1);
    g_bytes_unref(unblocking->payload);
    gates_resume(unblocking->task);
}

static void unblock(struct task *task, const struct dependency *dependency)
{
    GBytes *payload = dependency->payload ? g_bytes_ref(dependency->payload) : NULL;
    task->blocked = false;
    if (task->durable) {
        struct unblocking *unblocking = g_new(struct unblocking, 1);
        *unblocking =
            (struct unblocking){{.done = unblocked, .must_persist = true, .deferrable = true}, task, payload};
        struct change *change = write_add(&unblocking->write, CHANGE_UNBLOCK);
        change->id = task->id;
        change->payload = payload;
        change->source = dependency->source;
        count_unstored(payload, 1);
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

struct failing {
    struct task_request request;
    struct timer again;
    struct task *task;
    char *error;
};

static void read_failing(struct timer *timer)
{
    struct failing *failing = CONTAINER_OF(timer, struct failing, again);
    lookup(failing->task->id, SUBJECT_TASK, &failing->request);
}

static void fail_with_record(struct task *task, struct record *record, const char *error)
{
    g_clear_pointer(&record->reason, g_free);
    record_end(record, STATE_FAILED, error, clock_wall_ms());
    outcome_store(task, record, NULL);
}

static void failing_was_read(struct task_request *request, const struct task_reply *reply)
{
    struct failing *failing = CONTAINER_OF(request, struct failing, request);
    if (reply->error && !engine.stopped) {
        timer_start(&failing->again, ASK_AGAIN_US);
        return;
    }
    if (!engine.stopped)
        fail_with_record(failing->task, record_copy(reply->record), failing->error);
    g_free(failing->error);
    g_free(failing);
}

/* Fails the task as an outcome does, so that `on-failure` applies. That needs its record. */
static void fail(struct task *task, const char *error)
{
    if (!task->durable) {
        fail_with_record(task, task_take_record(task), error);
        return;
    }
    struct failing *failing = g_new(struct failing, 1);
    *failing = (struct failing){{.replied = failing_was_read}, {.fire = read_failing}, task, g_strdup(error)};
    read_failing(&failing->again);
}

struct barrier {
    struct store_write write;
    struct message *passed;
};

static void barrier_passed(struct store_write *write, UNUSED enum write_result result)
{
    g_autofree struct barrier *barrier = CONTAINER_OF(write, struct barrier, write);
    engine.async_pending--;
    loop_later(barrier->passed);
}

/* An empty write is done once all earlier ones are. */
static void await_writes(struct message *passed)
{
    struct barrier *barrier = g_new(struct barrier, 1);
    *barrier = (struct barrier){{.done = barrier_passed}, passed};
    engine.async_pending++;
    store_write(engine.store, &barrier->write);
}

static bool release_next(UNUSED struct stepper *stepper)
{
    struct dependency *dependency = g_queue_peek_head(&decided);
    if (!dependency)
        return false;
    if (dependency->barrier) {
        await_writes(dependency->barrier);
        g_free(g_queue_pop_head(&decided));
        return true;
    }
    if (dependency->released == dependency->task_ids->len) {
        dependency_free(g_queue_pop_head(&decided));
        return true;
    }
    struct task *task = table_find(g_array_index(dependency->task_ids, uint64_t, dependency->released++));
    if (!task || g_hash_table_lookup(dependency_of, task) != dependency)
        return true;
    task_withdraw(task);
    if (dependency->too_large)
        fail(task, dependency->failure);
    else if (dependency->failure)
        local_end(task, STATE_CANCELLED, dependency->failure, NULL);
    else
        unblock(task, dependency);
    return true;
}

static void release(struct dependency *dependency)
{
    static struct stepper releasing = {.step = release_next};
    g_queue_push_tail(&decided, dependency);
    stepper_start(&releasing);
}

void local_await_cancellations(struct message *done)
{
    release(g_memdup2(&(struct dependency){.barrier = done}, sizeof(struct dependency)));
}

/* A parent that had ended may have been retried since. */
static void ask_all_again(struct dependency *dependency, int64_t delay_us)
{
    if (!dependency->tasks) {
        dependency_free(dependency);
        return;
    }
    g_clear_pointer(&dependency->failure, g_free);
    dependency->failed = NULL;
    dependency->had_to_wait = false;
    dependency->open = dependency->unread = dependency->count;
    for (unsigned i = 0; i < dependency->count; i++) {
        dependency->parents[i].ended = true;
        dependency->parents[i].request.wait_ms = 0;
        timer_start(&dependency->parents[i].again, delay_us);
    }
}

static const struct dependency *first_ungathered(void)
{
    return g_queue_peek_head(&ungathered);
}

static bool is_memory_only(const struct dependency *dependency)
{
    const struct task *task = table_find(g_array_index(dependency->task_ids, uint64_t, 0));
    return task && !task->durable;
}

/* Neighbouring dependencies with the same parents share one read, and one copy of the payload. */
static void gathered(GBytes *lines, const GError *problem, UNUSED void *context)
{
    g_autoptr(GArray) after = g_array_ref(first_ungathered()->after);
    g_autoptr(GError) error = problem ? g_error_copy(problem) : NULL;
    if (lines && is_memory_only(first_ungathered()) && !memory_make_room(g_bytes_get_size(lines), &error))
        g_prefix_error(&error, "the gathered results do not fit: ");
    uint64_t source = id_take(1);
    for (unsigned left = gathering; left && ids_equal(first_ungathered()->after, after); left--) {
        struct dependency *dependency = g_queue_pop_head(&ungathered);
        if (engine.stopped)
            continue;
        if (error && error->code != ERROR_TOO_LARGE && error->code != ERROR_FULL) {
            ask_all_again(dependency, error->code == ERROR_BUSY ? 0 : ASK_AGAIN_US);
            continue;
        }
        dependency->too_large = error;
        dependency->failure = error ? g_strdup(error->message) : NULL;
        dependency->payload = error ? NULL : g_bytes_ref(lines);
        dependency->source = source;
        count_unstored(dependency->payload, 1);
        release(dependency);
    }
    gathering = 0;
    gather_next();
}

static void gather_next(void)
{
    if (gathering || !ungathered.length || unstored_bytes > UNSTORED_BYTES_MAX || engine.stopped)
        return;
    gathering = ungathered.length;
    results_gather(first_ungathered()->after, gathered, NULL);
}

static void decide(struct dependency *dependency)
{
    if (dependency->run_if != RUN_IF_SUCCEEDED) {
        bool all_succeeded = !dependency->failure;
        if (!all_succeeded && dependency->had_to_wait && dependency->count > 1) {
            ask_all_again(dependency, 0);
            return;
        }
        g_free(dependency->failure);
        dependency->failure =
            all_succeeded && dependency->run_if == RUN_IF_FAILED ? g_strdup(AFTER_NONE_FAILED) : NULL;
    }
    if (dependency->gather && !dependency->failure) {
        g_queue_push_tail(&ungathered, dependency);
        gather_next();
    } else {
        release(dependency);
    }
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
    dependency->had_to_wait |= request->wait_ms != 0;
    request->wait_ms = WAIT_FOREVER;
    if (parent->ended)
        note_end(parent, reply);
    else
        timer_start(&parent->again, reply->error ? ASK_AGAIN_US : 0);
    if (is_decided(dependency))
        decide(dependency);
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
    dependency->gather = record->gather;
    dependency->run_if = record->run_if;
    dependency->open = dependency->count = count;
    for (unsigned i = 0; i < count; i++) {
        uint64_t id = g_array_index(record->after, uint64_t, i);
        const struct task *parent = table_find(id);
        const struct batch *batch = record->gather ? batch_find(id) : NULL;
        dependency->parents[i] = (struct parent){
            .request = {parent_ended, .parts = record->inherits && !durable ? PART_RESULT : 0},
            .again.fire = ask,
            .dependency = dependency,
            .id = id,
            .pinned = parent && !parent->durable,
            .members_pinned = batch && !batch->durable,
        };
        if (dependency->parents[i].pinned)
            memory_pin(id);
        if (dependency->parents[i].members_pinned)
            memory_pin_members(id, batch->record.total);
    }
    return dependency;
}

void parents_register(struct task *task, const struct record *record)
{
    if (!task->blocked)
        return;
    if (!newest || !record->batch || newest->batch != record->batch || newest->inherits != record->inherits ||
        newest->gather != record->gather || newest->run_if != record->run_if ||
        (is_decided(newest) && record->sequence > record->id) || !ids_equal(newest->after, record->after))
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
