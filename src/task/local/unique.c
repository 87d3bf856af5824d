/*
 * `unique`. Twins stand in a line from their admission on, and only the first may run. Which of them gives
 * way is settled once the newer one is stored, so a refusal changes nothing. If a crash comes before that end
 * is stored too, the next start settles it again.
 */
#include "base/id.h"
#include "task/attempt/run.h"
#include "task/local/internal.h"

static GQueue unsettled; /* struct message: submissions whose twin is still on its way to disk */

/* NULL unless it stands in a line. */
static struct label *label_in_line(const struct task *task)
{
    struct label *label = task_part(task, TASK_UNIQUE);
    return label && label->next ? label : NULL;
}

static void set_label(struct label *label, const struct record *record)
{
    label_set(label, LABEL_UNIQUE, task_type_get(record->type), record->owner, record->unique);
}

void unique_join(struct task *task, const struct record *record)
{
    struct label *label = task_part(task, TASK_UNIQUE);
    task->superseded = false;
    set_label(label, record);
    label_join(label);
}

void unique_leave(struct task *task)
{
    struct label *successor = label_in_line(task) ? label_leave(label_in_line(task)) : NULL;
    if (successor && label_task(successor)->stage == STAGE_KEY)
        gates_resume(label_task(successor));
}

static bool has_started(struct task *task)
{
    return task->started || task_started_run(task);
}

uint64_t unique_ahead_of(const struct task *task)
{
    const struct label *label = label_in_line(task);
    if (!label || label_is_first(label))
        return 0;
    struct task *first = label_task(label_find(label));
    /* A replacement is judged as if its twin had gone already. */
    return !task->settled && !has_started(first) ? 0 : first->id;
}

/* A superseded task has left its line, so the digest of its label holds the id of its replacement. */
static void *superseder_of(struct task *task)
{
    INVARIANT(task->parts & TASK_UNIQUE);
    return ((struct label *)task_part(task, TASK_UNIQUE))->digest;
}

static void supersede(struct task *task, uint64_t by)
{
    task->cancelled = task->superseded = true;
    unique_leave(task);
    memcpy(superseder_of(task), &by, sizeof by);
}

void unique_end(struct task *task)
{
    uint64_t by;
    char id[ID_TEXT_SIZE];
    memcpy(&by, superseder_of(task), sizeof by);
    bool replaced = by > task->id;
    g_autofree char *error = g_strdup_printf(replaced ? REPLACED_BY : DUPLICATE_OF, id_format(by, id));
    local_end(task, replaced ? STATE_CANCELLED : STATE_DISCARDED, error, NULL);
}

/* Newest first, or ending one twin would let the next one start. */
static bool replace_twins(struct task *task)
{
    bool ended = false;
    for (const struct label *behind = label_in_line(task); !label_is_first(behind);) {
        struct task *twin = label_task(behind->previous);
        bool withdrawn = !has_started(twin) && task_withdraw(twin);
        if (!withdrawn && (has_started(twin) || twin->stage == STAGE_POOL)) {
            behind = behind->previous;
            continue;
        }
        ended |= twin->durable;
        supersede(twin, task->id);
        if (withdrawn)
            gates_advance(twin);
    }
    return ended;
}

bool unique_settle(struct task *task, const struct record *record)
{
    /* One that arrives expired never runs, so no other gives way to it. */
    if (expiry_has_passed(task))
        unique_leave(task);
    const struct label *label = label_in_line(task);
    task->settled = true;
    if (!label || label_is_first(label) || task->started)
        return false;
    if (record->on_conflict == CONFLICT_REPLACE && record->sequence <= task->id)
        return replace_twins(task);
    /* A twin that is not stored yet may still be refused, so this one is kept, and waits for it. */
    const struct task *first = label_task(label_find(label));
    if (!first->settled)
        return false;
    supersede(task, first->id);
    return task->durable;
}

uint64_t unique_find_twin(const struct record *record, struct message *again)
{
    struct label wanted;
    set_label(&wanted, record);
    const struct label *first = label_find(&wanted);
    if (!first || !again || label_task(first)->stage != STAGE_ADMITTING)
        return first ? label_task(first)->id : 0;
    g_queue_push_tail(&unsettled, again);
    return TWIN_UNSETTLED;
}

void unique_admission_ended(void)
{
    while (unsettled.length)
        loop_later(g_queue_pop_head(&unsettled));
}

struct task *unique_reserve(const struct record *record)
{
    struct task *task = task_new(record, true);
    unique_join(task, record);
    return task;
}
