#include "task/recovery.h"

#include <string.h>

#include "base/clock.h"
#include "base/id.h"
#include "base/log.h"
#include "store/shared.h"
#include "task/cluster.h"
#include "task/control.h"
#include "task/gates.h"
#include "task/limits.h"
#include "task/outcome.h"
#include "task/start_note.h"
#include "task/state.h"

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

static char *copy_field(const char *field, size_t size)
{
    return g_utf8_make_valid(field, (gssize)strnlen(field, size));
}

static struct attempt read_slot(const struct run_slot *slot)
{
    struct attempt attempt = {
        .number = slot->attempt,
        .outcome = slot->cancelled ? OUTCOME_CANCELLED
                   : slot->fault   ? OUTCOME_FAILED
                                   : OUTCOME_INTERRUPTED,
        .started_at = slot->started_at,
        .finished_at = clock_wall_ms(),
        .thread = copy_field(slot->thread, sizeof slot->thread),
        .plugin = copy_field(slot->plugin, sizeof slot->plugin),
    };
    if (slot->cancelled)
        attempt.error = g_strdup(CANCELLED_BY_REQUEST);
    else if (slot->fault == SLOT_EXITED)
        attempt.error = g_strdup("it called exit inside the daemon");
    else if (slot->fault)
        attempt.error = g_strdup_printf("it crashed the daemon with SIG%s", sigabbrev_np(slot->fault) ?: "?");
    else
        attempt.error = g_strdup("taskd ended before the outcome was stored");
    return attempt;
}

static void interruption_stored(struct store_write *write, UNUSED enum write_result result)
{
    g_autofree struct interruption *interruption = CONTAINER_OF(write, struct interruption, write);
    record_free(interruption->record);
    slot_release(interruption->slot, 0);
    if (--engine.recovering == 0)
        pools_update_holds();
}

/* The task keeps its turn, and its pool starts nothing until the attempt is in its history. */
static void requeue(struct record *record, struct run_slot *slot)
{
    struct interruption *interruption = g_new(struct interruption, 1);
    *interruption = (struct interruption){{.done = interruption_stored, .insists = true}, record, slot};
    write_add(&interruption->write, CHANGE_UPDATE)->record = record;
    engine.recovering++;
    store_write(engine.store, &interruption->write);
    task_adopt_stored(record);
}

static void settle(struct record *record, struct run_slot *slot)
{
    struct task *task = task_new(record, true);
    task_enter(task);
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
        task_adopt_stored(summary);
        return;
    }
    if (slot)
        g_hash_table_remove(left_running, &summary->id);
    /* If this ends it, its follow-up needs an id above all stored ones, whatever the clock says. */
    id_start(recovery.node, recovery.last_id);
    struct kind *kind = kind_get(record->type);
    struct attempt attempt =
        read_slot(slot ?: &(struct run_slot){.attempt = number, .started_at = note->started_at});
    struct type_settings rules = *kind->type;
    if (note && note->attempt == number)
        rules.on_interrupt = INTERRUPT_FAIL;
    limits_recover_start(kind, attempt.started_at);
    retry_judge(record, &attempt, COSTS_USUAL, 0, &rules);
    (record->state == STATE_QUEUED ? requeue : settle)(record, slot);
}

static void remove_start_note(void *note, UNUSED void *value, UNUSED void *context)
{
    start_note_remove(((const struct start_note *)note)->task);
}

static void release_stale(UNUSED void *id, void *slot, UNUSED void *context)
{
    slot_release(slot, 0);
}

/* On a shared store, whichever node claims the task next records the attempt. */
static void blame(UNUSED void *id, void *value, UNUSED void *context)
{
    const struct run_slot *slot = value;
    struct attempt attempt = read_slot(slot);
    if (slot->fault)
        shared_blame(engine.store, slot->task, attempt.error, NULL);
    g_free(attempt.thread);
    g_free(attempt.plugin);
    g_free(attempt.error);
}

bool recovery_run(GHashTable *notes, GError **error)
{
    recovery.task = recover_task;
    if (!(left_running = slots_open(engine.settings->state_dir, error)))
        return false;
    if (engine.shared)
        g_hash_table_foreach(left_running, blame, NULL);
    orphans = g_array_new(false, false, sizeof(uint64_t));
    start_notes = start_notes_read(notes);
    bool ok = store_recover(engine.store, &recovery, error);
    id_start(recovery.node, recovery.last_id);
    for (unsigned i = 0; i < orphans->len; i++)
        control_cancel_quietly(g_array_index(orphans, uint64_t, i));
    g_clear_pointer(&orphans, g_array_unref);
    if (ok) {
        g_hash_table_foreach(left_running, release_stale, NULL);
        g_hash_table_foreach(start_notes, remove_start_note, NULL);
    }
    g_clear_pointer(&start_notes, g_hash_table_unref);
    g_clear_pointer(&left_running, g_hash_table_unref);
    if (ok && table_pending())
        log_info("resuming %zu unfinished tasks", table_pending());
    return ok;
}

struct pending_claim {
    struct timer timer;
    struct record *record;
};

static void start_claimed(struct record *record);

static void claim_again(struct timer *timer)
{
    g_autofree struct pending_claim *claim = CONTAINER_OF(timer, struct pending_claim, timer);
    start_claimed(claim->record);
}

static void start_claimed(struct record *record)
{
    /* Its earlier attempt here must really have stopped first, and seldom takes long. */
    const int64_t look_again_us = 2000;
    if (table_find(record->id)) {
        struct pending_claim *claim =
            g_memdup2(&(struct pending_claim){{.fire = claim_again}, record}, sizeof *claim);
        timer_start(&claim->timer, look_again_us);
    } else if (record->state == STATE_QUEUED) {
        record->due_at = 0;
        record->blocked = false;
        task_adopt(record, true);
    } else {
        settle(record, NULL);
    }
}

void task_run_claimed(struct record *record, struct attempt *lost)
{
    record->state = STATE_QUEUED;
    if (lost)
        retry_judge(record, lost, COSTS_USUAL, 0, kind_get(record->type)->type);
    start_claimed(record);
}

void task_claim_lost(uint64_t id, uint64_t fence)
{
    struct task *task = table_find(id);
    if (!task || !task->record || task->record->fence != fence)
        return;
    if (task_withdraw(task))
        task_give_back(task);
    else if (task->stage == STAGE_POOL)
        run_stop(task, STOP_CLAIM_LOST);
}
