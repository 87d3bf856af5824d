#include "task/core/memory.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/id.h"
#include "base/sorted_set.h"
#include "task/core/state.h"
#include "task/core/task_type.h"

#define PRUNED_PER_TURN 5000
/* Records that expire within this of each other go together. */
#define PRUNE_SLACK_US 100000

static void prune_by_timer(struct timer *timer);
static void prune_by_message(struct message *message);

struct pin {
    uint64_t id; /* first, for id_compare */
    unsigned count;
    uint64_t last_member; /* of a batch whose members are pinned */
};

static size_t in_use;
static size_t retained; /* the part of it that finished records hold */
/* By whether they succeeded: how many tasks are retained, and those of the types' queues that hold any. */
static size_t counts[2];
static GSList *queues[2];
static GHashTable *pins; /* struct pin */
static struct sorted_set batch_pins = {.compare = id_compare};
static GQueue unpinned_batches; /* struct pin, whose members are being given back to retention */
static struct timer expiry = {.fire = prune_by_timer};
static struct message prune_soon = {.deliver = prune_by_message};

static struct task *oldest(const struct job_queue *queue)
{
    return queue->length ? job_task(queue->head) : NULL;
}

static bool has_succeeded(const struct task *task)
{
    return task->record->state == STATE_SUCCEEDED;
}

static struct job_queue *queue_of(const struct task *task)
{
    return &task->class->type->retained[has_succeeded(task)];
}

static int64_t ended_at(const struct task *task)
{
    return task->time;
}

static int64_t expires_at(const struct task *task)
{
    if (!task)
        return INT64_MAX;
    return task->time +
           store_keep_ms(&engine.settings->store, task->class->type->name, has_succeeded(task)) * 1000;
}

/* NULL if there is none. */
static struct task *first_by(int64_t (*time_of)(const struct task *), bool succeeded)
{
    struct task *first = NULL;
    for (const GSList *queue = queues[succeeded]; queue; queue = queue->next)
        if (!first || time_of(oldest(queue->data)) < time_of(first))
            first = oldest(queue->data);
    return first;
}

static struct task *first_to_expire(void)
{
    struct task *failure = first_by(expires_at, false), *success = first_by(expires_at, true);
    return expires_at(failure) <= expires_at(success) ? failure : success;
}

static void drop(struct task *task)
{
    memory_unretain(task);
    task->spared = task->record->holds_key || memory_is_pinned(task->id);
    if (!task->spared)
        task_free(task);
}

/* Failures have half of the quota to themselves, so a stream of successes does not push them out. */
static bool evict_one(void)
{
    struct task *task = first_by(ended_at, counts[true] >= counts[false]);
    if (task)
        drop(task);
    return task;
}

static bool prune_one(int64_t now)
{
    size_t quota = engine.settings->store.keep_at_most;
    struct task *expiring = first_to_expire();
    if (expires_at(expiring) <= now)
        drop(expiring);
    else if (counts[false] > (quota + 1) / 2)
        drop(first_by(ended_at, false));
    else if (counts[true] + counts[false] > quota || in_use > (size_t)engine.settings->limits.memory_bytes)
        return evict_one();
    else
        return false;
    return true;
}

static int64_t expiry_at = INT64_MAX;

void memory_prune(void)
{
    int64_t now = clock_steady_us();
    int pruned = 0;
    while (pruned < PRUNED_PER_TURN && prune_one(now))
        pruned++;
    int64_t next = expires_at(first_to_expire());
    if (next != INT64_MAX)
        next = pruned == PRUNED_PER_TURN ? now : next + PRUNE_SLACK_US;
    if (next < expiry_at && !engine.stopped) {
        expiry_at = next;
        timer_start(&expiry, next - now);
    }
}

static void prune_by_timer(UNUSED struct timer *timer)
{
    expiry_at = INT64_MAX;
    memory_prune();
}

static void prune_by_message(UNUSED struct message *message)
{
    memory_prune();
}

static void retain(struct task *task, void (*push)(struct job_queue *, struct job *))
{
    task->job = (struct job){0};
    task->spared = false;
    if (!queue_of(task)->length)
        queues[has_succeeded(task)] = g_slist_prepend(queues[has_succeeded(task)], queue_of(task));
    push(queue_of(task), &task->job);
    counts[has_succeeded(task)]++;
    retained += sizeof *task + record_weight(task->record);
    loop_later(&prune_soon);
}

void memory_retain(struct task *task)
{
    task->time = clock_steady_us();
    retain(task, job_queue_push);
}

void memory_unretain(struct task *task)
{
    if (!task->spared) {
        job_queue_remove(queue_of(task), &task->job);
        counts[has_succeeded(task)]--;
        if (!queue_of(task)->length)
            queues[has_succeeded(task)] = g_slist_remove(queues[has_succeeded(task)], queue_of(task));
        retained -= sizeof *task + record_weight(task->record);
    }
    task->spared = false;
    task->job = (struct job){.priority = task->record->priority};
}

bool memory_is_pinned(uint64_t id)
{
    const struct pin *batch = sorted_set_last_below(&batch_pins, &id);
    return (batch && id <= batch->last_member) || (pins && g_hash_table_contains(pins, &id));
}

void memory_pin(uint64_t id)
{
    pins = pins ?: g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    if (!g_hash_table_contains(pins, &id))
        g_hash_table_add(pins, g_memdup2(&(struct pin){.id = id}, sizeof(struct pin)));
    ((struct pin *)g_hash_table_lookup(pins, &id))->count++;
}

static void stop_sparing(uint64_t id)
{
    struct task *task = table_find(id);
    if (task && task->spared)
        retain(task, job_queue_push_front);
}

void memory_release_key(struct task *task)
{
    task->record->holds_key = false;
    stop_sparing(task->id);
}

void memory_unpin(uint64_t id)
{
    struct pin *pin = g_hash_table_lookup(pins, &id);
    if (--pin->count)
        return;
    g_hash_table_remove(pins, pin);
    stop_sparing(id);
}

void memory_pin_members(uint64_t batch, uint32_t total)
{
    struct pin wanted = {batch, .last_member = batch + total * ID_STEP};
    struct pin *pin = sorted_set_find(&batch_pins, &wanted);
    if (!pin)
        sorted_set_add(&batch_pins, pin = g_memdup2(&wanted, sizeof wanted));
    pin->count++;
}

static bool unpin_next_member(UNUSED struct stepper *stepper)
{
    struct pin *pin = g_queue_peek_head(&unpinned_batches);
    if (!pin)
        return false;
    stop_sparing(pin->last_member);
    if ((pin->last_member -= ID_STEP) <= pin->id)
        g_free(g_queue_pop_head(&unpinned_batches));
    return true;
}

void memory_unpin_members(uint64_t batch)
{
    static struct stepper stepper = {.step = unpin_next_member};
    struct pin *pin = sorted_set_find(&batch_pins, &batch);
    if (--pin->count)
        return;
    sorted_set_remove(&batch_pins, pin);
    g_queue_push_tail(&unpinned_batches, pin);
    stepper_start(&stepper);
}

void memory_charge(size_t bytes)
{
    in_use += bytes;
}

bool memory_make_room(size_t bytes, GError **error)
{
    size_t limit = engine.settings->limits.memory_bytes;
    if (in_use - retained + bytes > limit)
        return error_set(error, ERROR_FULL,
                         "request bodies and memory-only tasks fill the memory allowed; try again later, or "
                         "raise taskd.limits.memory");
    while (in_use + bytes > limit && evict_one())
        continue;
    return true;
}

size_t memory_in_use(void)
{
    return in_use;
}

bool memory_reserve(size_t bytes, GError **error)
{
    if (!memory_make_room(bytes, error))
        return false;
    memory_charge(bytes);
    return true;
}

void memory_release(size_t bytes)
{
    in_use -= bytes;
}

void memory_close(void)
{
    timer_stop(&expiry);
}
