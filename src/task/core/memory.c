#include "task/core/memory.h"

#include "base/clock.h"
#include "base/error.h"
#include "task/core/state.h"

#define PRUNED_PER_TURN 5000
/* Records that expire within this of each other go together. */
#define PRUNE_SLACK_US 100000

static void prune_by_timer(struct timer *timer);
static void prune_by_message(struct message *message);

struct pin {
    uint64_t id;
    unsigned count;
};

static size_t in_use;
static size_t retained; /* the part of it that finished records hold */
/* Oldest first. */
static struct job_queue succeeded, failed;
static GHashTable *pins; /* struct pin */
static struct timer expiry = {.fire = prune_by_timer};
static struct message prune_soon = {.deliver = prune_by_message};

static struct task *oldest(const struct job_queue *queue)
{
    return queue->length ? CONTAINER_OF(job_queue_peek(queue), struct task, job) : NULL;
}

static struct job_queue *queue_of(const struct task *task)
{
    return task->record->state == STATE_SUCCEEDED ? &succeeded : &failed;
}

static int64_t expires_at(const struct job_queue *queue)
{
    const struct store_settings *keep = &engine.settings->store;
    int64_t keep_ms = queue == &succeeded ? keep->keep_succeeded_ms : keep->keep_failed_ms;
    return queue->length ? oldest(queue)->time + keep_ms * 1000 : INT64_MAX;
}

static void drop_oldest(struct job_queue *queue)
{
    struct task *task = oldest(queue);
    memory_unretain(task);
    task->spared = memory_is_pinned(task->id);
    if (!task->spared)
        task_free(task);
}

/* Failures may take half of the quota, so a stream of successes does not push them out. */
static bool evict_one(void)
{
    if (!succeeded.length && !failed.length)
        return false;
    drop_oldest(failed.length > succeeded.length ? &failed : &succeeded);
    return true;
}

static bool prune_one(int64_t now)
{
    size_t quota = engine.settings->store.keep_at_most;
    if (failed.length > (quota + 1) / 2 || expires_at(&failed) <= now)
        drop_oldest(&failed);
    else if (expires_at(&succeeded) <= now)
        drop_oldest(&succeeded);
    else if (succeeded.length + failed.length > quota ||
             in_use > (size_t)engine.settings->limits.memory_bytes)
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
    int64_t next = MIN(expires_at(&succeeded), expires_at(&failed));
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
    push(queue_of(task), &task->job);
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
        retained -= sizeof *task + record_weight(task->record);
    }
    task->spared = false;
    task->job = (struct job){.priority = task->record->priority};
}

bool memory_is_pinned(uint64_t id)
{
    return pins && g_hash_table_contains(pins, &id);
}

void memory_pin(uint64_t id)
{
    pins = pins ?: g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    if (!memory_is_pinned(id))
        g_hash_table_add(pins, g_memdup2(&(struct pin){id, 0}, sizeof(struct pin)));
    ((struct pin *)g_hash_table_lookup(pins, &id))->count++;
}

void memory_unpin(uint64_t id)
{
    struct pin *pin = g_hash_table_lookup(pins, &id);
    if (--pin->count)
        return;
    g_hash_table_remove(pins, pin);
    struct task *task = table_find(id);
    if (task && task->spared)
        retain(task, job_queue_push_front);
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
