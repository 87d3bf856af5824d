/* Taking up the tasks that the last daemon left in a private store. */
#include "base/id.h"
#include "base/log.h"
#include "task/attempt/run.h"
#include "task/local/internal.h"
#include "task/local/local.h"

#define LOGGER "taskd.task"

struct interruption {
    struct store_write write;
    struct record *record;
    struct run_slot *slot;
};

static GHashTable *left_running; /* struct run_slot by task id */
static GHashTable *start_notes;
static GArray *orphans;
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
    *interruption = (struct interruption){{.done = interruption_stored, .insists = true}, record, slot};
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

static void recover_task(const struct record *summary)
{
    struct run_slot *slot = g_hash_table_lookup(left_running, &summary->id);
    const struct start_note *note = g_hash_table_lookup(start_notes, &summary->id);
    struct record *record =
        slot || note ? store_get(engine.store, summary->id, PART_PAYLOAD | PART_LOGS, NULL) : NULL;
    /* Its parent's attempt did not succeed, or the parent would be final. */
    if (summary->parent && summary->sequence == summary->id && table_find(summary->parent))
        g_array_append_val(orphans, summary->id);
    uint32_t number = record ? record_next_attempt(record) : 0;
    if (slot && slot->attempt != number)
        slot = NULL;
    if (!slot && !(note && note->attempt == number)) {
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
        slot_read_attempt(slot ?: &(struct run_slot){.attempt = number, .started_at = note->started_at});
    struct type_settings rules = *type->settings;
    if (note && note->attempt == number)
        rules.on_interrupt = INTERRUPT_FAIL;
    limits_recover_start(type, attempt.started_at);
    retry_judge(record, &attempt, COSTS_USUAL, 0, &rules);
    (record->state == STATE_QUEUED ? requeue : settle)(record, slot);
}

static void remove_start_note(void *note, UNUSED void *value, UNUSED void *context)
{
    start_note_remove(((const struct start_note *)note)->task);
}

bool local_recover(GHashTable *slots, GHashTable *notes, GError **error)
{
    limits_restore(notes);
    recovery.task = recover_task;
    left_running = slots;
    orphans = g_array_new(false, false, sizeof(uint64_t));
    start_notes = start_notes_read(notes);
    bool recovered = store_recover(engine.store, &recovery, error);
    id_start(recovery.node, recovery.last_id);
    for (unsigned i = 0; i < orphans->len; i++)
        task_cancel_quietly(g_array_index(orphans, uint64_t, i));
    if (recovered)
        g_hash_table_foreach(start_notes, remove_start_note, NULL);
    g_clear_pointer(&orphans, g_array_unref);
    g_clear_pointer(&start_notes, g_hash_table_unref);
    if (recovered && table_pending())
        log_info("resuming %zu unfinished tasks", table_pending());
    return recovered;
}
