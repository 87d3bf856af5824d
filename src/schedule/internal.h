/* What the files of src/schedule share. schedule.c has the design. */
#pragma once

#include "schedule/schedule.h"

/* How a run ended, until that is in the stored state. */
struct run_end {
    struct run_summary run;
    bool refreshed; /* the schedule has been read again since */
    char error[];
};

struct schedule {
    char *name;
    struct definition *configured; /* by this daemon's configuration */
    struct definition *made;       /* at run time */
    uint64_t version;              /* in the store; 0 if it has never been there */
    GBytes *state;          /* the store's, with what schedule_current_state has added; NULL if it has none */
    int64_t clock_steps_ms; /* those that `state` has been shifted by */
    int64_t written_us;     /* when this daemon last stored it */

    bool unstored : 1;   /* `state` has something that must be stored */
    bool asserting : 1;  /* a start or reload has yet to be stored: this daemon's configuration decides */
    bool arrived : 1;    /* that start or reload has brought it into the configuration */
    bool left : 1;       /* that start or reload has found it missing from the configuration */
    bool resuming : 1;   /* it may have missed a time while this daemon was down */
    bool busy : 1;       /* a write or a refresh is under way */
    bool queued : 1;     /* for a step */
    bool watching : 1;   /* `watch` is waiting for the unfinished run */
    bool seen : 1;       /* in a reading of all schedules */
    uint8_t failures;    /* of its writes, in a row */
    int64_t retry_at_us; /* after a failure */
    char *problem;

    GQueue edits; /* struct edit */
    struct timer timer;
    struct message refreshed;

    /* The unfinished run. */
    uint64_t run_id;
    int64_t watch_at_us;
    struct task_request watch;
    enum task_state run_state;
    char *run_reason;
    struct run_end *end;
};

/* The next version of a schedule, and what is stored with it. */
struct plan {
    struct schedule_state state;
    bool deletes;
    GBytes *definition;    /* a new one; borrowed */
    int64_t scheduled_for; /* a run is made */
    uint64_t retried;      /* this run is retried */
};

/* A change that was asked for. Edits of one schedule take turns. */
struct edit {
    /* `plan->state` comes in as it stands. It is called again if another node's change came first. */
    bool (*prepare)(struct edit *, struct schedule *, struct plan *plan, int64_t now, GError **error);
    /* The reply has an error, or the record of a run. */
    void (*done)(struct edit *, struct schedule *, const struct task_reply *reply);
    uint64_t conflicted_at; /* the version, plus one */
};

/* table.c */

extern struct schedule_table {
    GTree *by_name;
    GPtrArray *configured;            /* those of this daemon's configuration, in its order */
    size_t made_count, payload_bytes; /* of those made at run time */
    int64_t clock_steps_ms;           /* the sum of the wall clock's steps since the start */
    enum { SCHEDULES_LOADING, SCHEDULES_RUNNING, SCHEDULES_STOPPING, SCHEDULES_CLOSED } phase;
} schedules;

/* Do not keep a schedule beyond this turn of the loop, unless it has an edit of yours. */
struct schedule *schedule_find(const char *name);
struct schedule *schedule_find_or_add(const char *name);
void schedule_free(struct schedule *schedule);
/* In order of name, from the first after `after`, while `visit` returns true. */
void schedules_each(const char *after, bool (*visit)(struct schedule *, void *context), void *context);
/* Takes a version from the store. False, with nothing changed, if its bytes are damaged. */
bool schedule_adopt(struct schedule *schedule, const struct stored_schedule *stored, int64_t steps_ms);

/* status.c */

/* NULL if it does not exist for this daemon: it is deleted, switched off, or in others' configurations. */
const struct definition *schedule_definition(const struct schedule *schedule,
                                             const struct schedule_state *state);
/* Whether the token that the schedule belongs to may still run it. */
bool definition_is_allowed(const struct definition *definition, GError **error);
/*
 * Gives the state with all that this daemon knows and the store may not. Returns whether to store it: what
 * follows only from this node's keys or clock waits for the next write, or nodes that differ would
 * overwrite each other for ever.
 */
bool schedule_current_state(const struct schedule *schedule, struct schedule_state *state, int64_t now);
/* False if it does not exist. */
bool schedule_describe(struct schedule *schedule, struct schedule_status *status);
/* What a lookup of one of its runs has shown. */
void schedule_see_run(struct schedule *schedule, uint64_t id, const struct task_reply *reply);
/* Follows the unfinished run, or none for NULL. Returns when to call it again, or INT64_MAX. */
int64_t schedule_watch_run(struct schedule *schedule, const struct run_summary *run, bool at_once);
/* When this node must next confirm that it has a memory-only run, which no other can look up; or 0. */
int64_t run_confirmation_due_at(const struct run_summary *run);

/* schedule.c */

void schedule_step_soon(struct schedule *schedule);
void schedule_edit(const char *name, struct edit *edit);
/* The wall clock, once any step that it has made is known. */
int64_t schedules_read_clock(void);
