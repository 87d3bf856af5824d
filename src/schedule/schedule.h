/* Schedules: those of the configuration, and those made at run time. All of it is for the loop's thread. */
#pragma once

#include "schedule/state.h"
#include "store/store.h"
#include "task/core/request.h"
#include "task/core/task.h"

/* A schedule as it stands, borrowed for the length of a callback. */
struct schedule_status {
    const char *name;
    const struct definition *definition;
    struct schedule_state state; /* an unfinished run has the state in which it was last seen */
    const char *reason;          /* what that run waits for */
    const char *problem;         /* why no run can be made */
};

struct schedule_reply {
    const GError *error;
    bool created;                /* by schedules_put */
    const struct record *record; /* of schedules_run */
};

/* Embed it, zeroed. `replied` is called exactly once. Names and definitions need not outlive the calls. */
struct schedule_request {
    void (*replied)(struct schedule_request *, const struct schedule_reply *);
    /* Gets each schedule of the answer, before `replied`. In a listing, false ends it. May be NULL. */
    bool (*show)(struct schedule_request *, const struct schedule_status *);
    const char *owner; /* the caller's token, interned, or NULL */
    bool own_only;     /* other owners' schedules do not exist for it */
};

void schedules_get(const char *name, struct schedule_request *request);
/* By name, from the first after `after`, which may be NULL. */
void schedules_list(const char *after, size_t limit, struct schedule_request *request);
/* Those of this daemon's configuration. */
void schedules_list_configured(struct schedule_request *request);

/* `definition` has the options as given and the payload. Its names are not interned. */
void schedules_put(const char *name, const struct definition *definition, struct schedule_request *request);
void schedules_delete(const char *name, struct schedule_request *request);
void schedules_pause(const char *name, bool paused, struct schedule_request *request);
/* A `scheduled_for` of 0 means now. */
void schedules_run(const char *name, int64_t scheduled_for, struct schedule_request *request);

/* For meters: it asks neither the store nor the tasks. */
void schedules_each_configured(void (*visit)(const struct schedule_status *, void *context), void *context);

/* For the wiring. Nothing fires before the first `schedules_configure`. */
bool schedules_load(const GPtrArray *stored, GError **error);
void schedules_configure(void);
void schedules_follow(const GPtrArray *stored, bool whole, int64_t asked_us);
task_observer schedules_observe;
bool schedules_take_retry(const struct record *record, struct task_request *request);
/* No more runs are made by the clock. */
void schedules_stop(void);
void schedules_close(void);
