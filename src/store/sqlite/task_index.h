/*
 * What the writer derives from the tasks, so that nothing ever has to scan them: which are unfinished (for
 * recovery), which have finished, how and when (for listings and retention), each batch's counts, and totals.
 * Changes gather in memory and reach the database with `task_index_flush`, within the same transaction.
 */
#pragma once

#include "model/record.h"
#include "store/sqlite/terms.h"

/* Every finished task is in one category. */
enum category {
    CATEGORY_SUCCEEDED,
    CATEGORY_FAILED, /* every other final state */
    CATEGORY_HELD,   /* due to be pruned, but a blocked task needs it */
    CATEGORY_COUNT
};

struct totals {
    uint64_t last_id;
    int64_t finished[CATEGORY_COUNT];
    int64_t batches;
};

#define HELD_SECOND 0

/* A row of `finished`: tasks of one span that have the same prefix and finished in the same second. */
struct finished_set {
    const char *type;
    const char *executor;
    const char *owner;
    enum task_state state;
    uint64_t span;
    int64_t second; /* by when they had finished, or HELD_SECOND */
    uint64_t bits;
};

/* The parameters for SET_PREFIX. No owner is "", since a primary key cannot be NULL. */
#define SET_PREFIX "type = ?1 AND executor = ?2 AND owner = ?3 AND state = ?4"
#define PREFIX_OF(it) \
    TEXT((it)->type), TEXT((it)->executor), TEXT((it)->owner ? (it)->owner : ""), NUMBER((it)->state)

struct open_span {
    uint64_t span;
    uint64_t bits;
    bool known;
    bool changed;
};

struct batch_delta {
    uint64_t id;
    int64_t finished_at;
    int32_t states[STATE_COUNT];
};

/* A change to a row of `finished_counts`. */
struct class_delta {
    struct finished_set prefix;
    int64_t change;
};

#define OPEN_SPANS 64
#define PENDING_MAX 16

struct task_index {
    struct db *db;
    struct totals totals;
    /* Lower bounds, or INT64_MAX if there is none: of when a task or batch finished, and a key expires. */
    int64_t oldest_finish[CATEGORY_HELD]; /* among the tasks that retention has yet to hear of */
    int64_t oldest_batch;
    int64_t first_expiry;

    struct totals stored_totals;
    struct open_span spans[OPEN_SPANS];
    struct finished_set sets[PENDING_MAX];
    unsigned set_count;
    struct batch_delta deltas[PENDING_MAX];
    unsigned delta_count;
    struct class_delta classes[PENDING_MAX];
    unsigned class_count;
    struct terms terms;
};

/* At the start, and after a transaction that was rolled back. */
void task_index_load(struct task_index *index, struct db *db);
void task_index_flush(struct task_index *index);
/* Adds the tasks of format 1 to the terms and the failures. It goes on where an earlier start left off. */
void task_index_backfill(struct task_index *index);

bool task_index_is_unfinished(struct task_index *index, uint64_t id);
/* A new task with the id `id`, and otherwise like `record`. */
void task_index_add(struct task_index *index, uint64_t id, const struct record *record);
void task_index_finish(struct task_index *index, const struct record *record);
/* These two take the final record as it is stored. */
void task_index_reopen(struct task_index *index, const struct record *record);
void task_index_erase(struct task_index *index, const struct record *record);

/* The set that finished first in a category other than CATEGORY_HELD. Flush first. */
bool task_index_oldest(struct task_index *index, enum category category, struct finished_set *set);
/*
 * Moves `set` on, from its `second` and `span`, to the first set of the category that `wanted` takes. False
 * if there is none, and then `second` is INT64_MAX; or if it has stopped for now after passing over many.
 */
bool task_index_next(struct task_index *index, enum category category, struct finished_set *set,
                     bool (*wanted)(const char *type, const void *context), const void *context);
/* Deletes the tasks that `bits` picks from a stored set, but moves needed ones to CATEGORY_HELD. */
void task_index_prune(struct task_index *index, const struct finished_set *set, uint64_t bits);

/* `count` more blocked tasks need these tasks and batches. It is negative when they no longer do. */
void task_index_hold(struct task_index *index, const GArray *ids, int64_t count);
void task_index_hold_one(struct task_index *index, uint64_t id, int64_t count);
/* A step holds its children until its task succeeds or is deleted. The second is for a range of tasks. */
void task_index_hold_children(struct task_index *index, const struct step *step, int64_t count);
void task_index_release_children(struct task_index *index, uint64_t first, uint64_t last);
/* As task_index_hold, for the tasks of the batches among `ids`, which must be held too. */
void task_index_hold_members(struct task_index *index, const GArray *ids, int64_t count);
/* `own` of its holds do not count. */
bool task_index_is_held(struct task_index *index, uint64_t id, int64_t own);
