/* Markers of the starts that must outlast a power cut, and taking up the tasks that the last daemon left. */
#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/id.h"
#include "base/log.h"
#include "task/attempt/run.h"
#include "task/core/state.h"
#include "task/local/internal.h"
#include "task/local/local.h"

#define LOGGER "taskd.task"

/* The task's id follows. The text is the attempt's number and its start. */
#define PREFIX "started/"

struct start_marker {
    uint64_t task;
    uint32_t attempt;
    int64_t started_at;
};

struct start_write {
    struct blocking_call call;
    struct store_write write;
};

char *start_marker_name(uint64_t task)
{
    return g_strdup_printf(PREFIX "%" PRIu64, task);
}

static void on_stored(struct store_write *write, UNUSED enum write_result result)
{
    loop_answer(&CONTAINER_OF(write, struct start_write, write)->call);
}

static void write_on_loop(struct message *message)
{
    store_write(engine.store, &CONTAINER_OF(message, struct start_write, call.message)->write);
}

void start_marker_store(uint64_t task, uint32_t attempt)
{
    g_autofree char *name = start_marker_name(task);
    g_autofree char *text = g_strdup_printf("%" PRIu32 " %" PRId64, attempt, clock_wall_ms());
    struct start_write start = {.write = {.done = on_stored, .must_persist = true, .awaited = true}};
    write_add_metadata(&start.write, name, text);
    loop_ask(&start.call, write_on_loop);
}

void start_marker_remove(uint64_t task)
{
    g_autofree char *name = start_marker_name(task);
    metadata_write(name, NULL);
}

/* Those among `metadata`, by task id. */
static GHashTable *start_markers_read(GHashTable *metadata)
{
    GHashTable *starts = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    GHashTableIter each;
    char *name, *text;
    for (g_hash_table_iter_init(&each, metadata);
         g_hash_table_iter_next(&each, (void **)&name, (void **)&text);) {
        if (!g_str_has_prefix(name, PREFIX))
            continue;
        struct start_marker *start = g_new(struct start_marker, 1);
        start->task = g_ascii_strtoull(name + strlen(PREFIX), NULL, 10);
        start->attempt = g_ascii_strtoull(text, &text, 10);
        start->started_at = g_ascii_strtoll(text, NULL, 10);
        g_hash_table_add(starts, start);
    }
    return starts;
}

/* The children that the last daemon had yet to cancel. */

struct child {
    uint64_t parent; /* first, for id_compare */
    uint64_t id;
    uint64_t sequence;
};

/* What is stored of the parent that was last asked about. */
struct parent {
    uint64_t id;
    struct record *record;
    GArray *step_children; /* sorted; NULL unless it has ended without success */
};

static GArray *children;

static void orphans_consider(const struct record *record)
{
    if (!record->parent || !record->depth)
        return;
    const struct task *parent = table_find(record->parent);
    if (parent && parent->resumes)
        return;
    children = children ?: g_array_new(false, false, sizeof(struct child));
    g_array_append_vals(children, &((struct child){record->parent, record->id, record->sequence}), 1);
}

static void read_parent(struct parent *parent, uint64_t id)
{
    record_free(parent->record);
    g_clear_pointer(&parent->step_children, g_array_unref);
    *parent = (struct parent){id, .record = id ? store_get(engine.store, id, PART_STEPS, NULL) : NULL};
    if (parent->record && parent->record->state > STATE_SUCCEEDED) {
        parent->step_children = steps_children(parent->record->steps);
        g_array_sort(parent->step_children, id_compare);
    }
}

/* One that was retried by hand since its parent's attempt ended is wanted. */
static bool is_orphan(const struct child *child, const struct parent *parent)
{
    const struct task *task = table_find(parent->id);
    const struct record *record = parent->record;
    if (task)
        return record && !task->resumes && child->sequence == child->id &&
               child->id > (record->steps ? record->steps->last_child : 0);
    return parent->step_children &&
           (child->sequence == child->id || id_instant(child->sequence) <= record->finished_at) &&
           g_array_binary_search(parent->step_children, &child->id, id_compare, NULL);
}

static void orphans_cancel(void)
{
    g_autoptr(GArray) found = g_steal_pointer(&children);
    struct parent parent = {0};
    if (found)
        g_array_sort(found, id_compare);
    for (unsigned i = 0; found && i < found->len; i++) {
        const struct child *child = &g_array_index(found, struct child, i);
        if (child->parent != parent.id)
            read_parent(&parent, child->parent);
        if (is_orphan(child, &parent))
            task_cancel_quietly(child->id);
    }
    read_parent(&parent, 0);
}

/* Attempts that were cut short. */

struct interruption {
    struct store_write write;
    struct record *record;
    struct run_slot *slot;
};

static GHashTable *left_running; /* struct run_slot by task id */
static GHashTable *start_markers;
static struct store_recovery recovery;

static void interruption_stored(struct store_write *write, UNUSED enum write_result result)
{
    g_autofree struct interruption *interruption = CONTAINER_OF(write, struct interruption, write);
    record_free(interruption->record);
    slot_release(interruption->slot, 0);
    if (--engine.recovering == 0)
        engine_update_hold();
}

/* The task keeps its turn, and its pool starts nothing until the attempt is in its history. */
static void requeue(struct record *record, struct run_slot *slot)
{
    struct interruption *interruption = g_new(struct interruption, 1);
    *interruption = (struct interruption){{.done = interruption_stored, .must_persist = true}, record, slot};
    write_add(&interruption->write, CHANGE_UPDATE)->record = record;
    engine.recovering++;
    store_write(engine.store, &interruption->write);
    gates_adopt(record, true);
}

static void settle(struct record *record, struct run_slot *slot)
{
    struct task *task = local_task_new(record, true);
    task_transition(task, STAGE_MOVING);
    outcome_store(task, record, slot);
}

/* The daemon may have ended after storing a suspension and before releasing the slot. */
static bool has_suspended_since(const struct record *record, const struct run_slot *slot)
{
    return record && record->suspended_in && record->attempt_count &&
           record_last_attempt(record)->finished_at >= slot->started_at;
}

static void recover_task(const struct record *summary)
{
    if (summary->holds_key) {
        keys_hold(summary);
        return;
    }
    struct run_slot *slot = g_hash_table_lookup(left_running, &summary->id);
    const struct start_marker *marker = g_hash_table_lookup(start_markers, &summary->id);
    struct record *record = slot || marker ? store_get(engine.store, summary->id, PARTS_TO_RUN, NULL) : NULL;
    orphans_consider(summary);
    uint32_t number = record ? record_next_attempt(record) : 0;
    if (slot && (slot->attempt != number || has_suspended_since(record, slot)))
        slot = NULL;
    if (!record || (!slot && !(marker && marker->attempt == number))) {
        record_free(record);
        gates_adopt(summary, true);
        return;
    }
    if (slot)
        g_hash_table_remove(left_running, &summary->id);
    /* If this ends it, its follow-up needs an id above all stored ones, whatever the clock says. */
    id_start(recovery.node, recovery.last_id);
    struct task_type *type = task_type_get(record->type);
    struct attempt attempt =
        slot_read_attempt(slot ?: &(struct run_slot){.attempt = number, .started_at = marker->started_at});
    struct type_settings rules = *type->settings;
    if (marker && marker->attempt == number)
        rules.on_interrupt = INTERRUPT_FAIL;
    if (!record->suspended_in)
        limits_recover_start(type, record->group, attempt.started_at);
    retry_judge(record, &attempt, COSTS_USUAL, 0, &rules);
    (record->state == STATE_QUEUED ? requeue : settle)(record, slot);
}

static void remove_start_marker(void *marker, UNUSED void *value, UNUSED void *context)
{
    start_marker_remove(((const struct start_marker *)marker)->task);
}

bool local_recover(GHashTable *slots, GHashTable *metadata, GError **error)
{
    limits_restore(metadata);
    recovery.task = recover_task;
    left_running = slots;
    start_markers = start_markers_read(metadata);
    bool recovered = store_recover(engine.store, &recovery, error);
    id_start(recovery.node, recovery.last_id);
    suspension_end_recovery();
    orphans_cancel();
    if (recovered)
        g_hash_table_foreach(start_markers, remove_start_marker, NULL);
    g_clear_pointer(&start_markers, g_hash_table_unref);
    if (recovered && table_pending())
        log_info("resuming %zu unfinished task%s", table_pending(), PLURAL(table_pending()));
    return recovered;
}
