/*
 * A task in memory, the table of them, and the one function that moves a task from stage to stage.
 * docs/architecture.md draws the stages. Layers above hear of each move as observers.
 *
 * The entry is small because a million may wait. A durable task keeps its record only while there is room in
 * the cache; otherwise the pool thread reads it from the store. A pool thread reads `id`, `time`, `record`,
 * `class`, `durable` and `pristine`, so none of them changes in STAGE_POOL.
 */
#pragma once

#include <stdatomic.h>

#include "executor/job_queue.h"
#include "model/record.h"
#include "task/core/label.h"

enum stage {
    STAGE_ADMITTING, /* on its way to disk; not in the table yet */
    STAGE_MOVING,    /* between two other stages; its queue's `advance` takes it on */
    STAGE_PARENTS,   /* this and the next five are the gates */
    STAGE_SUSPENDED,
    STAGE_TIME,
    STAGE_KEY,
    STAGE_HANDLER,
    STAGE_LIMIT,
    STAGE_PARKED,  /* taskd is stopping and will not start it */
    STAGE_POOL,    /* waits for room, is queued or runs */
    STAGE_STORING, /* a write about it is under way */
    STAGE_FINAL,   /* only memory-only tasks stay here, and in the table */
    STAGE_GONE,    /* about to be freed */
    STAGE_COUNT,
};

/* Which clock `time` is due on. A delay ignores steps of the wall clock; an instant follows them. */
enum due { DUE_NOW, DUE_STEADY_US, DUE_WALL_MS };

/* What few tasks need follows the struct in memory, in this order, if the task's record calls for it. */
enum task_part {
    TASK_KEY = 1,    /* struct label */
    TASK_UNIQUE = 2, /* struct label */
    TASK_GROUP = 4,  /* struct group * */
    TASK_EXPIRY = 8, /* int64_t */
    TASK_PARTS_END = 16,
};

struct task {
    struct job job;
    uint64_t id;
    int64_t time; /* when it is due; from then on, when it became ready or final, in steady µs */
    struct record *record;
    struct task_class *class;
    struct run *_Atomic run;
    bool durable;
    bool pristine; /* its stored record is as it was submitted, so any reading of it will do */
    uint8_t stage;
    uint8_t parts; /* never changes */
    uint8_t due : 2;
    uint8_t final_state : 4; /* from STAGE_FINAL on */
    uint8_t permits : 2;     /* under its type's concurrency, and its group's */
    uint8_t starts : 2;      /* under their rate limits */
    bool in_batch : 1;
    bool keyed : 1;
    bool blocked : 1;      /* by its parents */
    bool started : 1;      /* an attempt has begun, though that may not be known before its end */
    bool settled : 1;      /* it has met its twins under `unique` */
    bool superseded : 1;   /* and gives way to one */
    bool cancelled : 1;    /* asked for, and not yet done */
    bool awaited : 1;      /* by the handler that submitted it */
    bool came_late : 1;    /* submitted during the last drain, and not by a handler */
    bool stalled : 1;      /* due later because it could not be started */
    bool caller_waits : 1; /* for a caller-runs attempt that has just ended */
    bool has_waiters : 1;  /* as it entered STAGE_STORING */
    bool has_waited : 1;   /* `time` already says since when it has been ready */
    bool resumes : 1;      /* its next run goes on with a suspended attempt */
    bool spared : 1;       /* final, and kept past retention for a dependent */
};

/* Where that part begins; for TASK_PARTS_END, the size of the whole. */
static inline size_t task_part_offset(unsigned parts, enum task_part part)
{
    unsigned before = parts & (part - 1);
    return sizeof(struct task) + (!!(before & TASK_KEY) + !!(before & TASK_UNIQUE)) * sizeof(struct label) +
           (!!(before & TASK_GROUP) + !!(before & TASK_EXPIRY)) * sizeof(int64_t);
}

/* NULL if it lacks that part. */
static inline void *task_part(const struct task *task, enum task_part part)
{
    return task->parts & part ? (char *)task + task_part_offset(task->parts, part) : NULL;
}

static inline struct task *job_task(const struct job *job)
{
    return CONTAINER_OF(job, struct task, job);
}

static inline struct task *label_task(const struct label *label)
{
    return (void *)((char *)label - label->offset);
}

/* Called after each transition. In STAGE_FINAL the task has its record, unless only the store does. */
typedef void task_observer(struct task *task, enum stage from);
/* Observers are called in the order in which they were added. */
void task_observe(task_observer *observer);

/* In STAGE_ADMITTING. It does not take the record. */
struct task *task_new(const struct record *record, bool durable);
/* Asserts that the move is legal. */
void task_transition(struct task *task, enum stage to);
/* For an end that is stored. Takes over `record`, or NULL if only the store has it. Frees a durable task. */
void task_finish(struct task *task, enum task_state state, struct record *record);
void task_free(struct task *task);
void task_set_delay(struct task *task, int64_t delay_ms);
/* For a task that was ready before this daemon had it, so that its measured wait starts there. */
void task_set_waited(struct task *task, int64_t waited_ms);

/* Takes over a record that has its payload and logs, and frees it if the store's copy will do. */
void task_keep_record(struct task *task, struct record *record);
bool task_would_keep_record(const struct task *task);
/* steps_put for a set in `record`, which is the task's own or that of its run. */
void task_put_step(struct task *task, const struct record *record, struct steps **steps, struct step *step);
/* NULL if it has none in memory. */
struct record *task_take_record(struct task *task);

struct task *table_find(uint64_t id);
/* The same, but only if the table, and not the store, knows the task's true state. */
struct task *table_find_current(uint64_t id);
bool task_is_current(const struct task *task);
struct task *table_oldest_unfinished(void);
/* Visits those with ids below `before`, newest first, while `visit` returns true. It must change no stage. */
void table_descend(bool final, uint64_t before, bool (*visit)(void *task, void *context), void *context);
/* Oldest first. */
GPtrArray *table_unfinished(void);
size_t table_count(bool durable, enum stage stage);
size_t table_pending(void);
/* Whether taskd.limits.pending allows that many more. */
bool table_has_room(size_t count, GError **error);
