/* What schedule.c, which runs the schedules, shares with requests.c. */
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
    GBytes *state;                 /* the store's, with what `conform` has added; NULL if it has none */
    int64_t clock_steps_ms;        /* those that `state` has been shifted by */
    int64_t written_us;            /* when this daemon last stored it */

    bool unstored : 1;  /* `state` has something that must be stored */
    bool asserting : 1; /* a start or reload has yet to be stored: this daemon's configuration decides */
    bool arrived : 1;   /* and has brought it into the configuration */
    bool left : 1;      /* or has it no longer, or never had */
    bool resuming : 1;  /* it may have missed a time while this daemon was down */
    bool busy : 1;      /* a write or a refresh is under way */
    bool queued : 1;    /* for a step */
    bool watching : 1;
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

/* Do not keep a schedule beyond this turn of the loop, unless it has an edit of yours. */
struct schedule *schedule_find(const char *name);
void schedule_edit(const char *name, struct edit *edit);
/* In order of name, from the first after `after`, while `visit` returns true. */
void schedules_each(const char *after, bool (*visit)(struct schedule *, void *context), void *context);
const GPtrArray *schedules_configured(void);
size_t schedules_count_made(void);
size_t schedules_payload_bytes(void);

/* NULL if it does not exist for this daemon: it is deleted, switched off, or in others' configurations. */
const struct definition *schedule_definition(const struct schedule *schedule,
                                             const struct schedule_state *state);
/* False if it does not exist. */
bool schedule_describe(struct schedule *schedule, struct schedule_status *status);
/* What a lookup of one of its runs has shown. */
void schedule_see_run(struct schedule *schedule, uint64_t id, const struct task_reply *reply);
/* Whether the token that the schedule belongs to may still run it. */
bool definition_is_allowed(const struct definition *definition, GError **error);
