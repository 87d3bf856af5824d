/* What the store keeps of a schedule: its definition, which requests change, and its state, which runs do. */
#pragma once

#include "config/settings.h"
#include "model/field.h"
#include "model/record.h"

#define RUNS_KEPT 20
#define RUN_ERROR_BYTES 200

/* At most one of `expression`, `fixed_rate_ms` and `fixed_delay_ms` is set. */
struct definition {
    const char *type;
    char *expression;
    char *zone;
    int64_t fixed_rate_ms;
    int64_t fixed_delay_ms;
    int64_t initial_delay_ms;
    enum missed_runs missed;
    const char *executor;
    int32_t priority;
    int64_t timeout_ms;
    char *key;
    char *group;
    const char *owner; /* the token that made it, and that its runs belong to */
    bool restricted;   /* by that token's rights, since it is no admin's */
    GBytes *payload;
    uint64_t trigger;  /* a fingerprint of the expression, the zone and the intervals */
    struct cron *cron; /* NULL for an interval, and if this machine lacks the zone */
};

/* Those with an option are what a request may set. */
extern const struct field definition_fields[];

GBytes *definition_encode(const struct definition *definition);
/* NULL if the bytes are damaged. The payload refers to them. */
struct definition *definition_decode(GBytes *bytes);
struct definition *definition_of_type(const struct type_settings *type);
/* Takes NULL. */
void definition_free(struct definition *definition);

/* Instants are on the wall clock, and 0 where there is none. */
struct run_summary {
    uint64_t id;
    enum task_state state; /* STATE_QUEUED until it is final */
    int64_t scheduled_for;
    int64_t finished_at; /* during a retry by hand, the end before it */
    int64_t duration_ms; /* of its last attempt; 0 if that is not known */
    int64_t seen_at;     /* for an unfinished memory-only run: when its node last said that it has it */
    const char *error;
};

struct schedule_state {
    bool paused;
    bool configured;   /* a daemon's configuration defines it, which hides any stored definition */
    uint64_t first_id; /* runs with smaller ids were those of an earlier schedule of this name */

    /* See timing.h. */
    uint64_t trigger;         /* that of the definition which `next_at` follows from */
    int64_t initial_delay_ms; /* the same; FROM_RELEASE_0_1 until `next_at` has been worked out */
    int64_t begun_at;
    int64_t tick_at;    /* the time that the last run by the clock stood for */
    int64_t ended_at;   /* of the run that ended last */
    int64_t planned_at; /* a cron's `next_at` is its first time after this */
    int64_t next_at;

    uint64_t skipped;
    int64_t last_success_at;
    int64_t last_failure_at;
    unsigned run_count;
    struct run_summary runs[RUNS_KEPT]; /* newest first */
};

#define FROM_RELEASE_0_1 (-1)

GBytes *state_encode(const struct schedule_state *state);
/* False if the bytes are damaged. The runs' errors point into them. */
bool state_decode(GBytes *bytes, struct schedule_state *state);

/* These give NULL if there is none. At most one run is unfinished. */
struct run_summary *state_find_run(struct schedule_state *state, uint64_t id);
struct run_summary *state_unfinished_run(struct schedule_state *state);
/* In place of the oldest if need be. A run that is `retried` may be older than others. */
struct run_summary *state_add_run(struct schedule_state *state, uint64_t id, int64_t scheduled_for,
                                  bool retried);
void state_forget_finished_runs(struct schedule_state *state);
