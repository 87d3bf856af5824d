/* All that is known of a task. A member that owns memory, or is stored or shown, has a row in record.c. */
#pragma once

#include "model/steps.h"

/* The order and the numbers are part of the stored format. */
#define TASK_STATES(X) \
    X(SCHEDULED) X(WAITING) X(QUEUED) X(RUNNING) X(SUCCEEDED) X(FAILED) X(TIMED_OUT) X(CANCELLED) X(DISCARDED)
#define AS_TASK_STATE(name) STATE_##name,
enum task_state { TASK_STATES(AS_TASK_STATE) STATE_COUNT };

#define OUTCOMES(X) X(RUNNING) X(SUCCEEDED) X(FAILED) X(TIMED_OUT) X(CANCELLED) X(INTERRUPTED) X(SUSPENDED)
#define AS_OUTCOME(name) OUTCOME_##name,
enum outcome { OUTCOMES(AS_OUTCOME) OUTCOME_COUNT };

/* Stored as numbers, so new choices go at the end. */
enum on_conflict { CONFLICT_KEEP, CONFLICT_REPLACE };
enum run_if { RUN_IF_SUCCEEDED, RUN_IF_ENDED, RUN_IF_FAILED };

/* Sets of states have a bit, 1 << state, for each. */
#define ALL_STATES ((1U << STATE_COUNT) - 1)
#define UNFINISHED_STATES ((1U << STATE_SUCCEEDED) - 1)
#define FINAL_STATES (ALL_STATES - UNFINISHED_STATES)

/* Errors. The shared store's routines get them too, so they hold no quote and no format but %s. */
#define CANCELLED_BY_REQUEST "cancelled by request"
#define DISCARDED_NEW "discarded, because its executor was full"
#define DISCARDED_OLDEST "discarded to make room for a newer task, because its executor was full"
#define DISCARDED_EXPIRED "expired before it started"
#define REPLACED_BY "replaced by task %s, which has the same unique value"
#define DUPLICATE_OF "a duplicate of task %s, which has the same unique value"
#define PARENT_LOST "the attempt that submitted it did not succeed"
#define AFTER_PREFIX "it was to run after "
#define AFTER_TASK AFTER_PREFIX "task %s, which is %s"
#define AFTER_BATCH AFTER_PREFIX "batch %s, in which %s of the tasks did not succeed"
#define AFTER_UNKNOWN AFTER_PREFIX "%s, which is no longer known"
#define AFTER_NONE_FAILED "it was to run only after a failure (run-if=failed), and there was none"

static inline bool state_is_final(enum task_state state)
{
    return state >= STATE_SUCCEEDED;
}

const char *state_name(enum task_state state);
/* Any letter case. */
bool state_parse(const char *text, enum task_state *state);
const char *outcome_name(enum outcome outcome);

/* A longer history keeps its first attempt and its latest ones. */
#define ATTEMPTS_KEPT 25

/* Instants are milliseconds on the wall clock, and 0 where they do not apply. */
struct attempt {
    uint32_t number; /* from 1, counting those no longer kept */
    enum outcome outcome;
    int64_t started_at;
    int64_t finished_at;
    char *thread;
    char *plugin; /* "demo@3fa9c2" */
    char *node;   /* only in a cluster */
    char *error;
    GBytes *log;
    bool has_exit_code;
    int32_t exit_code;
    bool has_cpu;
    int64_t cpu_ms;
    int64_t peak_memory_bytes;
    GBytes *unknown_fields; /* see codec.h */
};

/* Every pointer may be NULL but `type` and `executor`. A `const char *` is interned; the rest is owned. */
struct record {
    uint64_t id;
    uint64_t sequence; /* its turn in its queue and key: the id, or a newer one after a retry by hand */
    const char *type;
    const char *executor;
    const char *owner; /* the token that submitted it */
    enum task_state state;
    int32_t priority;
    int64_t submitted_at;
    int64_t due_at;
    int64_t finished_at;
    int64_t timeout_ms; /* 0: the type's */
    const char *then;
    const char *on_failure;
    char *key;
    char *unique;
    char *group;
    enum on_conflict on_conflict;
    enum run_if run_if;
    int64_t expires_at; /* until it is admitted, a negative one is a duration from then */
    char *context;      /* lines of "name=value" */
    uint64_t batch;
    uint64_t parent; /* the task whose handler submitted it */
    GArray *after;   /* uint64_t: the tasks and batches that it runs after */
    bool blocked;    /* not all of `after` have succeeded yet */
    bool inherits;   /* its payload is the result of its one `after` */
    bool gather;     /* its payload is the outcomes of all its `after` */
    bool holds_key;  /* it has failed under `key-on-failure: hold` */
    bool alone;      /* a neighbour brought its host down, so it gets a host of its own */
    uint8_t depth;   /* how many ancestors it has */
    char *schedule;  /* the one that it is a run of */
    int64_t scheduled_for;

    uint32_t attempts_used; /* of retry.max-attempts */
    uint32_t interruptions;
    uint32_t interrupted_steps; /* how many steps it had at its last interruption */
    uint32_t retries;           /* by hand */
    /*
     * From a suspension until the next outcome: the step that it waits in, until `due_at` at the latest. Its
     * next run goes on with the same attempt, and is no start for `expires` or a rate limit.
     */
    char *suspended_in;
    enum step_kind suspended_kind;
    uint64_t suspended_batch;
    uint32_t attempt_count;
    struct attempt *attempts;
    GBytes *payload;
    GBytes *result;
    char *error;
    GBytes *unknown_fields; /* see codec.h */

    /* The stores keep these apart, a row for each. */
    struct steps *steps;
    struct steps *signals; /* only of a task that is memory-only, or is being copied */

    /* Not stored. */
    char *awaits_signal;
    int64_t delay_ms; /* as submitted; it becomes `due_at` */
    char *reason;
    bool cancelling; /* it has been cancelled, and is not final yet */
    bool has_progress;
    double progress; /* 0 to 1 */
    uint64_t fence;  /* in a cluster, the claim under which this node holds it */
};

/* The heavy parts of a record, for asking the store to read only some. */
enum record_parts {
    PART_PAYLOAD = 1,
    PART_RESULT = 2,
    PART_SHORT_RESULT = 4, /* the result if it has at most SHORT_RESULT_BYTES */
    PART_LOGS = 8,
    PART_STEPS = 16, /* without their values */
    PART_STEP_VALUES = 32,
    PART_SIGNALS = 64, /* only from a private store */
};
#define PARTS_TO_RUN (PART_PAYLOAD | PART_LOGS | PART_STEP_VALUES)
#define SHORT_RESULT_BYTES 65536

/* As it is stored: it waits in a step. Once it has been woken, `suspended_in` alone remains. */
static inline bool record_is_suspended(const struct record *record)
{
    return record->suspended_in && record->state == STATE_WAITING;
}

struct record *record_copy(const struct record *record);
/* Takes NULL. */
void record_free(struct record *record);
typedef struct record stored_record;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(stored_record, record_free)
/* An empty array that owns the records put in it. */
GPtrArray *record_array_new(void);
/* Takes over what `attempt` owns. One that has the number of the last goes on from it. */
void record_add_attempt(struct record *record, const struct attempt *attempt);
/* Makes it final, with a copy of `error`. */
void record_end(struct record *record, enum task_state state, const char *error, int64_t at);
void record_clear_suspension(struct record *record);
uint32_t record_next_attempt(const struct record *record);

/* NULL if it has none. */
static inline struct attempt *record_last_attempt(const struct record *record)
{
    return record->attempt_count ? &record->attempts[record->attempt_count - 1] : NULL;
}

static inline bool record_has_started(const struct record *record)
{
    return record->attempt_count > 0;
}

/* When it is discarded unless it has started by then, or 0. A retry by hand lifts that. */
static inline int64_t record_expiry(const struct record *record)
{
    return record->expires_at && !record_has_started(record) && record->sequence <= record->id
               ? record->expires_at
               : 0;
}

static inline bool record_is_expired(const struct record *record, int64_t now)
{
    return record_expiry(record) && record_expiry(record) <= now;
}

/* Roughly the memory that it holds. */
size_t record_weight(const struct record *record);

/* The tasks of a batch have the ids id + ID_STEP, id + 2 * ID_STEP, and so on. */
struct batch_record {
    uint64_t id;
    const char *owner;
    uint32_t total;
    uint32_t states[STATE_COUNT];
};
