/* Types that run by the clock. */
#pragma once

#include "config/settings.h"
#include "model/record.h"

/* Instants are 0 where there is none. */
struct schedule_status {
    const char *type;
    const struct schedule_settings *settings;
    int64_t next_at;
    uint64_t last_task;
    int64_t last_at;
    enum task_state last_state; /* RUNNING until that task is final */
    const char *last_error;
    int64_t last_success_at;
    uint64_t skipped;
};

void schedules_each(void (*visit)(const struct schedule_status *, void *context), void *context);

/* For the wiring. */
void schedules_start(GHashTable *notes);
void schedules_configure(void);
void schedules_follow_notes(GHashTable *notes);
void schedules_stop(void);
