/*
 * A task in memory, and the table of them. Private to the task layer.
 *
 * A task that is not ready waits at the first closed gate (gates.h), and `stage` says which. Past the last
 * gate it is its executor's, then a run's (run.h), and whatever comes of that is stored before anyone is
 * told.
 *
 * The entry is small because a million may wait. A durable task keeps its record only while there is room in
 * the cache; otherwise the pool thread reads it from the store. A pool thread reads `id`, `time`, `record`,
 * `lane`, `durable` and `pristine`, so none of them changes in STAGE_POOL.
 */
#pragma once

#include <stdatomic.h>

#include "executor/job_queue.h"
#include "model/record.h"

enum stage {
    STAGE_ADMITTING, /* on its way to disk; not in the table yet */
    STAGE_PARENTS,
    STAGE_TIME,
    STAGE_KEY,
    STAGE_PLUGIN,
    STAGE_LIMIT,
    STAGE_PARKED, /* taskd is stopping and will not start it */
    STAGE_POOL,   /* waits for room, is queued or runs */
    STAGE_STORING,
    STAGE_FINAL, /* only memory-only tasks stay for this */
    STAGE_COUNT,
};

/* Which clock `time` is due on. A delay ignores steps of the wall clock; an instant follows them. */
enum due { DUE_NOW, DUE_STEADY_US, DUE_WALL_MS };

struct task {
    struct job job;
    uint64_t id;
    int64_t time; /* when it is due; from then on, when it became ready or final, in steady µs */
    struct record *record;
    struct lane *lane;
    struct run *_Atomic run;
    bool durable;
    bool pristine; /* its stored record is as it was submitted, so any reading of it will do */
    uint8_t stage;
    uint8_t due;
    bool in_batch : 1;
    bool keyed : 1;
    bool blocked : 1;     /* by its parents */
    bool holds_place : 1; /* under its type's concurrency */
    bool holds_start : 1; /* under its type's rate limit */
    bool cancelled : 1;   /* asked for, and not yet done */
    bool awaited : 1;     /* by the handler that submitted it */
    bool stalled : 1;     /* due later because it could not be started */
};

/* In STAGE_ADMITTING, and in its key's line. It does not take the record. */
struct task *task_new(const struct record *record, bool durable);
/* Takes it out of the table, its key's line and its limits too. */
void task_free(struct task *task);
/* Makes it visible. */
void task_enter(struct task *task);
void task_set_stage(struct task *task, enum stage stage);
/* Takes over a record that has its payload and logs, and frees it if the store's copy will do. */
void task_keep_record(struct task *task, struct record *record);
bool task_would_keep_record(const struct task *task);
/* NULL if it has none in memory. */
struct record *task_take_record(struct task *task);
/* Whether this node has it only under a claim on a shared store. */
bool task_is_claimed(const struct task *task);

struct task *table_find(uint64_t id);
struct task *table_oldest_unfinished(void);
/* Visits those with ids below `before`, newest first, while `visit` returns true. It must change no stage. */
void table_descend(bool final, uint64_t before, bool (*visit)(void *task, void *context), void *context);
/* Oldest first. */
GPtrArray *table_unfinished(void);
size_t table_count(bool durable, enum stage stage);
size_t table_pending(void);
/* Whether taskd.limits.pending allows that many more. */
bool table_has_room(size_t count, GError **error);
