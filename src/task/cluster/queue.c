/* The queue of a shared store, as one node sees it: submissions go to the store, and claims come back. */
#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "task/attempt/run.h"
#include "task/cluster/internal.h"
#include "task/core/admission.h"
#include "task/local/local.h"

/* A shared store keeps a row for each pair of task and parent. */
#define DEPENDENCIES_MAX 1000000
/* How soon to look again whether a task's earlier attempt here has stopped. It seldom takes long. */
#define LOOK_AGAIN_US 2000
/* A count that begins this long after a submission sees it. */
#define COMMIT_US 5000000

static void remember_key(const struct record *record)
{
    struct pool *pool = record->key ? pool_find(record->executor) : NULL;
    if (pool)
        pool->key_stored_by_us = clock_steady_us() + COMMIT_US;
}

static bool reserve(struct admission *admission, GError **error)
{
    const struct record *record = admission->record;
    const GArray *parents = admission_parents(admission);
    size_t pairs = 0;
    if (admission->batch) {
        FOR_SLICES (slice, admission->batch->slices) {
            pairs += slice->record.after ? slice->count * slice->record.after->len : 0;
            remember_key(&slice->record);
        }
    }
    if (parents && admission->stored_parents->len < parents->len)
        return error_set(error, ERROR_INVALID,
                         "after: in a cluster a durable task cannot wait for a memory-only one");
    if (pairs > DEPENDENCIES_MAX)
        return error_set(
            error, ERROR_TOO_LARGE,
            "the batch's lines times its after ids come to %zu, and a cluster takes %d; submit one "
            "task after those ids, and the batch after that task",
            pairs, DEPENDENCIES_MAX);
    if (admission->batch)
        return true;
    remember_key(record);
    const struct pool *pool = pool_find(record->executor);
    admission->write.check_capacity = admission->judged;
    if (pool && pool_can_reject(pool)) {
        const char *heir = pool->settings.on_rejected;
        admission->bound = (struct queue_bound){pool->settings.options.queue_capacity,
                                                pool->settings.options.policy == POLICY_DISCARD_OLDEST, heir,
                                                heir ? task_type_executor(task_type_get(heir)) : NULL};
        admission->write.bound = &admission->bound;
    }
    return true;
}

/* The store has applied every gate, but does not know of memory-only tasks that have the same key. */
static void advance(struct task *task)
{
    if (task->cancelled || !task->class->type->offered || task_is_shut_out(task, task_find_pool(task)))
        claims_give_back(task);
    else if (keys_ahead_of(task))
        task_transition(task, STAGE_KEY);
    else
        task_enter_pool(task);
}

/* Only an update is fenced, so that is how a claimed task ends or goes back. */
void claims_give_back(struct task *task)
{
    struct record *record = task_take_record(task);
    record->state = STATE_QUEUED;
    if (task->cancelled)
        record_end(record, STATE_CANCELLED, CANCELLED_BY_REQUEST, clock_wall_ms());
    outcome_store(task, record, NULL);
}

static void add_to_outcome(struct run *run)
{
    struct record *record = run->record;
    struct attempt *last = record->attempt_count ? &record->attempts[record->attempt_count - 1] : NULL;
    if (last && last->number == run->call.attempt && !last->node)
        last->node = g_strdup(shared_node_name(engine.store));
}

static void put_back(struct run *run)
{
    run->record->state = run->delay_ms ? STATE_SCHEDULED : STATE_QUEUED;
    run->record->due_at = run->delay_ms ? run->ended_at + run->delay_ms : 0;
    if (record_is_expired(run->record, clock_wall_ms()))
        record_end(run->record, STATE_DISCARDED, DISCARDED_EXPIRED, clock_wall_ms());
    outcome_write(run);
}

static void requeue(struct task *task, struct record *record, UNUSED int64_t delay_ms)
{
    record_free(record);
    task_free(task);
}

struct cancellation {
    struct store_write write;
    void (*done)(bool changed, const GError *, void *context);
    void *context;
};

static void cancelled(struct store_write *write, enum write_result result)
{
    g_autofree struct cancellation *cancellation = CONTAINER_OF(write, struct cancellation, write);
    g_autoptr(GError) error = result == WRITE_DONE || result == WRITE_CONFLICT ? NULL : write_error(result);
    if (!error)
        claims_cancel(write->changes[0].id);
    if (cancellation->done)
        cancellation->done(result == WRITE_DONE, error, cancellation->context);
}

/* Ends a task that no node holds, or has its node stop it. */
static void cancel(uint64_t id, void (*done)(bool changed, const GError *, void *context), void *context)
{
    struct cancellation *cancellation = g_new(struct cancellation, 1);
    *cancellation = (struct cancellation){{.done = cancelled}, done, context};
    *write_add(&cancellation->write, CHANGE_END) =
        (struct change){CHANGE_END, STATE_CANCELLED, id, .text = CANCELLED_BY_REQUEST};
    store_write(engine.store, &cancellation->write);
}

static GPtrArray *read_groups(const char *type, size_t limit, GError **error)
{
    return shared_groups(cluster_store(), type, limit, error);
}

const struct queue_operations cluster_queue = {
    .stored_states = ALL_STATES,
    .clock_slack_ms = 60000,
    .refresh_schedules = feed_refresh,
    .grows_first = true,
    .reserve = reserve,
    .advance = advance,
    .leave_gate = gates_leave,
    .explain_gate = gates_explain,
    .regain_permit = permits_regain,
    .cancel_regain = permits_cancel_regain,
    .add_to_outcome = add_to_outcome,
    .put_back = put_back,
    .requeue = requeue,
    .cancel = cancel,
    .watch = cluster_watch,
    .unwatch = cluster_unwatch,
    .begin_await = permits_begin_await,
    .end_await = permits_end_await,
    .may_hold_keys = cluster_may_hold_keys,
    .read_groups = read_groups,
    .add_stats = cluster_add_stats,
    .add_backlog = cluster_add_backlog,
};

void cluster_observe(UNUSED struct task *task, enum stage from)
{
    if (from == STAGE_POOL)
        cluster_look_for_work();
}

struct pending_claim {
    struct timer timer;
    struct record *record;
    int64_t waited_ms;
};

static void start_claimed(struct record *record, int64_t waited_ms);

static void start_again(struct timer *timer)
{
    g_autofree struct pending_claim *claim = CONTAINER_OF(timer, struct pending_claim, timer);
    start_claimed(claim->record, claim->waited_ms);
}

static void start_claimed(struct record *record, int64_t waited_ms)
{
    if (table_find(record->id)) {
        struct pending_claim *claim =
            g_memdup2(&(struct pending_claim){{.fire = start_again}, record, waited_ms}, sizeof *claim);
        timer_start(&claim->timer, LOOK_AGAIN_US);
        return;
    }
    struct task *task = task_new(record, true);
    task_transition(task, STAGE_MOVING);
    if (record->state != STATE_QUEUED) {
        outcome_store(task, record, NULL);
        return;
    }
    if (record->key)
        keys_join(task, record->key);
    record->blocked = false;
    task->awaited = record->depth && permits_is_awaiting(record->parent);
    task_set_waited(task, waited_ms);
    task_keep_record(task, record);
    advance(task);
}

void claims_run(struct record *record, struct attempt *lost, int64_t waited_ms)
{
    record->state = STATE_QUEUED;
    if (lost)
        retry_judge(record, lost, COSTS_USUAL, 0, task_type_get(record->type)->settings);
    start_claimed(record, waited_ms);
}

void claims_lose(uint64_t id, uint64_t fence)
{
    struct task *task = table_find(id);
    if (!task || !task->record || task->record->fence != fence)
        return;
    if (task_withdraw(task))
        claims_give_back(task);
    else if (task->stage == STAGE_POOL)
        run_stop(task, STOP_CLAIM_LOST);
}

void claims_cancel(uint64_t id)
{
    struct task *task = table_find(id);
    if (task)
        task_cancel(task);
}

/* Whichever node claims the task next records the attempt. */
static void blame(UNUSED void *id, void *value, UNUSED void *context)
{
    const struct run_slot *slot = value;
    g_autofree char *cause = slot_describe_end(slot);
    if (slot->fault)
        shared_blame(engine.store, slot->task, cause, NULL);
}

bool cluster_recover(GHashTable *slots, GError **error)
{
    struct store_recovery recovery = {0};
    g_hash_table_foreach(slots, blame, NULL);
    bool recovered = store_recover(engine.store, &recovery, error);
    id_start(recovery.node, recovery.last_id);
    return recovered;
}
