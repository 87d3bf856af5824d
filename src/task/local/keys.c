/*
 * Tasks of one type and key stand in a line, and only the first may run.
 *
 * A task that has failed under `key-on-failure: hold` leaves a hold on its key. As its owner's tasks come to
 * the front, they stand aside with the hold, so that other owners' can pass; they come back when it ends.
 */
#include "task/local/internal.h"

struct hold {
    struct label label; /* the key's, for its owner */
    struct label aside; /* the anchor */
    uint64_t id;
    const char *owner;
    GList link; /* in `blocking` while its data is set */
};

static size_t hold_count;
static GQueue blocking; /* holds that may have one of their tasks at the front of a line */

static struct label *label_of(const struct task *task)
{
    return task_part(task, TASK_KEY);
}

static struct hold *find_hold(const struct label *key, const char *owner)
{
    if (!hold_count)
        return NULL;
    const struct label wanted = label_for_owner(key, owner);
    struct label *found = label_find(&wanted);
    return found ? CONTAINER_OF(found, struct hold, label) : NULL;
}

static struct hold *hold_on(const struct task *task)
{
    return find_hold(label_of(task), task->class->owner);
}

static bool move_one_aside(struct stepper *stepper);

/* For the first of a line, or NULL. */
static void offer_key(const struct label *first)
{
    static struct stepper stepper = {.step = move_one_aside};
    struct task *task = first ? label_task(first) : NULL;
    struct hold *hold = task ? hold_on(task) : NULL;
    if (hold && !hold->link.data) {
        hold->link.data = hold;
        g_queue_push_tail_link(&blocking, &hold->link);
        stepper_start(&stepper);
    } else if (task && !hold && task->stage == STAGE_KEY) {
        task_transition(task, STAGE_MOVING);
        task_queue(task)->advance(task);
    }
}

static bool move_one_aside(UNUSED struct stepper *stepper)
{
    if (!blocking.length)
        return false;
    struct hold *hold = g_steal_pointer(&g_queue_pop_head_link(&blocking)->data);
    struct label *first = label_find(&hold->aside);
    if (first && label_task(first)->class->owner == hold->owner) {
        const struct label *successor = label_leave(first);
        label_stand_aside(first, &hold->aside, false);
        offer_key(successor);
    }
    return true;
}

static void end_hold(struct hold *hold)
{
    const struct label *first = label_find(&hold->aside);
    label_bring_back(&hold->aside, first && label_task(first)->class->owner == hold->owner);
    if (hold->link.data)
        g_queue_unlink(&blocking, &hold->link);
    label_leave(&hold->label);
    hold_count--;
    first = label_find(&hold->aside);
    g_free(hold);
    offer_key(first);
}

void keys_hold(const struct record *record)
{
    struct hold *hold = g_new(struct hold, 1);
    *hold = (struct hold){.id = record->id, .owner = record->owner};
    label_set(&hold->aside, LABEL_KEY, task_type_get(record->type), NULL, record->key);
    label_anchor_init(&hold->aside);
    hold->label = label_for_owner(&hold->aside, hold->owner);
    label_join(&hold->label);
    hold_count++;
}

/* A store that was copied from elsewhere may have several holds on one key. */
static struct hold *find_own_hold(const struct label *key, const char *owner, uint64_t id)
{
    struct hold *first = find_hold(key, owner), *hold = first;
    while (hold && hold->id != id)
        hold = hold->label.next == &first->label ? NULL : CONTAINER_OF(hold->label.next, struct hold, label);
    return hold;
}

void keys_release(const struct record *record)
{
    struct label key;
    label_set(&key, LABEL_KEY, task_type_get(record->type), NULL, record->key);
    struct hold *hold = find_own_hold(&key, record->owner, record->id);
    if (hold)
        end_hold(hold);
}

static bool may_wait_for(const struct label *label, const struct task *task)
{
    return label->offset && label_task(label)->blocked && label_task(label)->id > task->id;
}

/* The foremost that may wait for the task, or NULL. `start` is the first of a line, or an anchor. */
static struct label *find_dependent(struct label *start, const struct task *task)
{
    struct label *found = NULL;
    for (struct label *label = start->previous; label->offset && label_task(label)->id > task->id;
         label = label->previous) {
        found = may_wait_for(label, task) ? label : found;
        if (label == start)
            break;
    }
    return found;
}

/*
 * A retried task goes last, but ahead of newer blocked tasks, which may be waiting for it. So every blocked
 * task is older than all behind it, and since parents are older too, no wait can go in a circle.
 */
static struct label *find_position(const struct task *task)
{
    static uint64_t last_inserted; /* a bulk retry puts many in one place, oldest first */
    const struct task *inserted =
        last_inserted && last_inserted < task->id ? table_find(last_inserted) : NULL;
    const struct label *own = label_of(task),
                       *ahead = inserted && inserted->keyed ? label_of(inserted) : NULL;
    struct label *position = NULL, *first = label_find(own);
    struct hold *hold = hold_on(task);
    if (ahead && !memcmp(ahead->digest, own->digest, sizeof own->digest) && !label_is_first(ahead->next) &&
        inserted->class->owner == task->class->owner && may_wait_for(ahead->next, task))
        position = ahead->next;
    position = position ?: hold ? find_dependent(&hold->aside, task) : NULL;
    position = position ?: first ? find_dependent(first, task) : NULL;
    last_inserted = position ? task->id : 0;
    return position;
}

void keys_join(struct task *task, const char *key)
{
    struct label *label = label_of(task);
    label_set(label, LABEL_KEY, task->class->type, NULL, key);
    task->keyed = true;
    struct hold *own = find_own_hold(label, task->class->owner, task->id);
    if (own) {
        label_stand_aside(label, &own->aside, true);
        end_hold(own);
        return;
    }
    struct label *position = find_position(task);
    if (position)
        label_join_before(label, position);
    else
        label_join(label);
    if (label_is_first(label))
        offer_key(label);
}

void keys_leave(struct task *task)
{
    if (!task->keyed)
        return;
    task->keyed = false;
    offer_key(label_leave(label_of(task)));
}

bool keys_admit(const struct task *task)
{
    return !task->keyed || (label_is_first(label_of(task)) && !hold_on(task));
}

uint64_t keys_ahead_of(const struct task *task)
{
    return keys_admit(task) ? 0 : keys_explain(task).id;
}

struct wait_reason keys_explain(const struct task *task)
{
    const struct hold *hold = hold_on(task);
    if (hold)
        return (struct wait_reason){WAIT_KEY_HELD, .id = hold->id};
    return (struct wait_reason){WAIT_KEY, .id = label_task(label_find(label_of(task)))->id};
}

struct task *keys_previous(const struct task *task)
{
    if (!task->keyed || label_is_first(label_of(task)) || !label_of(task)->previous->offset)
        return NULL;
    return label_task(label_of(task)->previous);
}
