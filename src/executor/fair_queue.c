/*
 * `order` has a place for each job, by priority and arrival, and decides which type runs next. Without groups
 * the places are the jobs themselves, and nothing else here is used.
 *
 * The first job with a group starts a rotation for its type and priority, which has a lane for each group.
 * From then on such jobs go into their lanes, and a placeholder stands for them in `order`. Whenever one of
 * the type's places comes up, it goes to the lane whose turn it is. Jobs that were queued before the rotation
 * began join it one by one as they reach the head, so no step depends on the length of the queue.
 */
#include "executor/fair_queue.h"

#include <stdatomic.h>

enum position { IN_ORDER, IN_FRONT, IN_LANE, IN_EARLIER, IS_PLACEHOLDER };

/* It has as many places as jobs, and ends with the last of them. */
struct rotation {
    struct lane ungrouped; /* stays among `lanes` while it is empty */
    struct job_queue
        earlier;  /* jobs without a group that are older than the rotation, and so than that lane */
    GQueue lanes; /* the first has the turn */
    GQueue placeholders;
};

/* Neighbouring places of one rotation. */
struct placeholder {
    struct job job;
    struct rotation *rotation;
    GList link;
    size_t count;
};

static guint hash_key(const void *data)
{
    const struct lane_key *key = data;
    return g_direct_hash(key->group ?: key->type) + (guint)key->priority;
}

static gboolean keys_equal(const void *a, const void *b)
{
    const struct lane_key *first = a, *second = b;
    return first->type == second->type && first->group == second->group &&
           first->priority == second->priority;
}

static struct lane *find_lane(const struct fair_queue *queue, const struct job *job, const void *group)
{
    INVARIANT(queue->grouping);
    const struct lane_key key = {queue->grouping->type_of(job), group, job->priority};
    struct lane *own = group ? queue->grouping->lane_of(group) : NULL;
    if (own && own->user == queue && keys_equal(&own->key, &key))
        return own;
    return g_hash_table_lookup(group ? queue->lanes : queue->rotations, &key);
}

static struct rotation *find_rotation(const struct fair_queue *queue, const struct job *job)
{
    const struct lane *ungrouped = queue->rotation_count ? find_lane(queue, job, NULL) : NULL;
    return ungrouped ? ungrouped->rotation : NULL;
}

static void add_lane(struct fair_queue *queue, struct lane *lane, struct rotation *rotation,
                     struct lane_key key)
{
    lane->key = key;
    lane->rotation = rotation;
    lane->link.data = lane;
    g_queue_push_tail_link(&rotation->lanes, &lane->link);
    if (!lane->user)
        g_hash_table_add(key.group ? queue->lanes : queue->rotations, lane);
}

static struct rotation *rotation_new(struct fair_queue *queue, const struct job *job)
{
    queue->rotations = queue->rotations ?: g_hash_table_new(hash_key, keys_equal);
    queue->lanes = queue->lanes ?: g_hash_table_new(hash_key, keys_equal);
    struct rotation *rotation = g_new0(struct rotation, 1);
    add_lane(queue, &rotation->ungrouped, rotation,
             (struct lane_key){queue->grouping->type_of(job), NULL, job->priority});
    queue->rotation_count++;
    return rotation;
}

static void end_if_empty(struct fair_queue *queue, struct rotation *rotation)
{
    if (rotation->placeholders.length)
        return;
    g_hash_table_remove(queue->rotations, &rotation->ungrouped);
    queue->rotation_count--;
    g_free(rotation);
}

static void add_place(struct fair_queue *queue, struct rotation *rotation, int32_t priority)
{
    struct placeholder *last = g_queue_peek_tail(&rotation->placeholders);
    if (!last || (last->job.next && last->job.next->priority == priority)) {
        last = g_new(struct placeholder, 1);
        *last = (struct placeholder){
            {.priority = priority, .position = IS_PLACEHOLDER}, rotation, .link.data = last};
        g_queue_push_tail_link(&rotation->placeholders, &last->link);
        job_queue_push(&queue->order, &last->job);
    }
    last->count++;
}

static void drop_place(struct fair_queue *queue, struct placeholder *placeholder)
{
    if (--placeholder->count)
        return;
    job_queue_remove(&queue->order, &placeholder->job);
    g_queue_unlink(&placeholder->rotation->placeholders, &placeholder->link);
    g_free(placeholder);
}

static void push_in_turn(struct fair_queue *queue, struct rotation *rotation, struct job *job,
                         const void *group)
{
    struct lane *lane = group ? find_lane(queue, job, group) : &rotation->ungrouped;
    if (!lane) {
        const struct fair_queue *none = NULL;
        lane = queue->grouping->lane_of(group);
        if (!atomic_compare_exchange_strong(&lane->user, &none, queue))
            lane = g_new0(struct lane, 1);
        add_lane(queue, lane, rotation,
                 (struct lane_key){rotation->ungrouped.key.type, group, job->priority});
    }
    job->position = IN_LANE;
    job_queue_push(&lane->jobs, job);
    add_place(queue, rotation, job->priority);
}

void fair_queue_push(struct fair_queue *queue, struct job *job)
{
    const void *group = queue->grouping ? queue->grouping->group_of(job) : NULL;
    struct rotation *rotation = find_rotation(queue, job);
    queue->length++;
    if (group || rotation) {
        push_in_turn(queue, rotation ?: rotation_new(queue, job), job, group);
    } else {
        job->position = IN_ORDER;
        job_queue_push(&queue->order, job);
    }
}

void fair_queue_push_front(struct fair_queue *queue, struct job *job)
{
    queue->length++;
    job->position = IN_FRONT;
    job_queue_push_front(&queue->order, job);
}

/* NULL if it is empty. */
static struct job *first_in(const struct lane *lane)
{
    return (lane->key.group ? NULL : lane->rotation->earlier.head) ?: lane->jobs.head;
}

static void leave_lane(struct fair_queue *queue, struct lane *lane, struct job *job)
{
    job_queue_remove(job->position == IN_EARLIER ? &lane->rotation->earlier : &lane->jobs, job);
    if (!lane->key.group || lane->jobs.length)
        return;
    g_queue_unlink(&lane->rotation->lanes, &lane->link);
    if (lane->user) {
        lane->user = NULL;
    } else {
        g_hash_table_remove(queue->lanes, lane);
        g_free(lane);
    }
}

static struct job *take_turn(struct fair_queue *queue, struct rotation *rotation)
{
    struct lane *lane;
    do {
        lane = g_queue_pop_head_link(&rotation->lanes)->data;
        g_queue_push_tail_link(&rotation->lanes, &lane->link);
    } while (!first_in(lane));
    struct job *job = first_in(lane);
    leave_lane(queue, lane, job);
    end_if_empty(queue, rotation);
    return job;
}

/* The rotation that decides who gets this place in `order`, or NULL if it is the job's own. */
static struct rotation *rotation_at(const struct fair_queue *queue, struct job *place)
{
    if (place->position == IS_PLACEHOLDER)
        return CONTAINER_OF(place, struct placeholder, job)->rotation;
    return place->position == IN_ORDER ? find_rotation(queue, place) : NULL;
}

struct job *fair_queue_pop(struct fair_queue *queue)
{
    struct job *head = queue->order.head;
    if (!head)
        return NULL;
    queue->length--;
    struct rotation *rotation = rotation_at(queue, head);
    if (head->position == IS_PLACEHOLDER) {
        drop_place(queue, CONTAINER_OF(head, struct placeholder, job));
        return take_turn(queue, rotation);
    }
    job_queue_remove(&queue->order, head);
    if (!rotation)
        return head;
    head->position = IN_EARLIER;
    job_queue_push(&rotation->earlier, head);
    return take_turn(queue, rotation);
}

void fair_queue_remove(struct fair_queue *queue, struct job *job)
{
    queue->length--;
    if (job->position <= IN_FRONT) {
        job_queue_remove(&queue->order, job);
        return;
    }
    struct lane *lane = find_lane(queue, job, queue->grouping->group_of(job));
    struct rotation *rotation = lane->rotation;
    leave_lane(queue, lane, job);
    drop_place(queue, g_queue_peek_tail(&rotation->placeholders));
    end_if_empty(queue, rotation);
}

void fair_queue_remove_if(struct fair_queue *queue, bool (*wanted)(struct job *), GPtrArray *removed)
{
    g_autoptr(GPtrArray) kept = g_ptr_array_new();
    for (struct job *job; (job = fair_queue_pop(queue));)
        g_ptr_array_add(!wanted || wanted(job) ? removed : kept, job);
    for (unsigned i = 0; i < kept->len; i++)
        fair_queue_push(queue, kept->pdata[i]);
}

static struct job *better_victim(const struct fair_queue *queue, struct job *best,
                                 const struct job_queue *jobs)
{
    struct job *other = job_queue_victim(jobs);
    if (!best || !other)
        return best ?: other;
    if (other->priority != best->priority)
        return other->priority < best->priority ? other : best;
    return queue->grouping->is_older(other, best) ? other : best;
}

struct job *fair_queue_victim(const struct fair_queue *queue)
{
    struct job *victim = job_queue_victim(&queue->order);
    if (!queue->rotation_count)
        return victim;
    GHashTableIter each;
    struct lane *ungrouped;
    for (g_hash_table_iter_init(&each, queue->rotations);
         g_hash_table_iter_next(&each, (void **)&ungrouped, NULL);) {
        victim = better_victim(queue, victim, &ungrouped->rotation->earlier);
        for (const GList *link = ungrouped->rotation->lanes.head; link; link = link->next)
            victim = better_victim(queue, victim, &((const struct lane *)link->data)->jobs);
    }
    return victim;
}

/* `fronts` has, for each rotation met so far, a queue of each lane's next job. NULL if they have run out. */
static struct job *preview_turn(GHashTable *fronts, struct rotation *rotation, size_t max)
{
    GQueue *front = g_hash_table_lookup(fronts, rotation);
    if (!front) {
        g_hash_table_insert(fronts, rotation, front = g_queue_new());
        for (const GList *link = rotation->lanes.head; link && front->length < max; link = link->next)
            if (first_in(link->data))
                g_queue_push_tail(front, first_in(link->data));
    }
    struct job *job = g_queue_pop_head(front);
    if (job && job->next)
        g_queue_push_tail(front, job->next);
    return job;
}

size_t fair_queue_preview(const struct fair_queue *queue, struct job **jobs, size_t max)
{
    g_autoptr(GHashTable) fronts =
        queue->rotation_count ? g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_queue_free) : NULL;
    size_t count = 0;
    for (struct job *place = queue->order.head; place && count < max; place = place->next) {
        struct rotation *rotation = rotation_at(queue, place);
        size_t turns = 1;
        if (place->position == IS_PLACEHOLDER)
            turns = CONTAINER_OF(place, struct placeholder, job)->count;
        else
            jobs[count++] = place;
        for (;
             rotation && turns && count < max && (jobs[count] = preview_turn(fronts, rotation, max - count));
             turns--)
            count++;
    }
    return count;
}

void fair_queue_clear(struct fair_queue *queue)
{
    job_queue_clear(&queue->order);
    g_clear_pointer(&queue->rotations, g_hash_table_unref);
    g_clear_pointer(&queue->lanes, g_hash_table_unref);
}
