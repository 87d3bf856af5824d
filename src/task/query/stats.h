/* Counts of tasks, and what the pools' threads are doing. */
#pragma once

#include "model/record.h"

struct engine_stats {
    uint64_t unfinished[STATE_SUCCEEDED]; /* by state */
    int64_t oldest_age_ms;
    size_t memory_bytes;
};

void engine_read_stats(struct engine_stats *stats);

/* What keeps an unfinished task from its pool. With HOLD_NONE it waits for a thread or for room, or runs. */
enum hold {
    HOLD_OTHER,
    HOLD_NONE,
    HOLD_TIME,
    HOLD_PARENTS,
    HOLD_KEY,
    HOLD_HANDLER,
    HOLD_LIMIT,
    HOLD_SUSPENDED,
    HOLD_COUNT
};

struct backlog_part {
    const char *type;
    const char *executor;
    enum hold hold;
    uint64_t tasks;
};

/* Every unfinished task, in a struct backlog_part. Several parts may be alike. */
GArray *engine_read_backlog(void);

struct type_stats {
    const char *name;
    const char *executor;
    bool known;                  /* can be submitted */
    uint64_t stranded;           /* tasks that wait for it although it is not known */
    uint64_t ended[STATE_COUNT]; /* by final state, since the start */
};

/* Every type that can be submitted, and any other that tasks have had since the start. */
void engine_each_type(void (*visit)(const struct type_stats *, void *context), void *context);

struct thread_status {
    const char *name;
    uint64_t serial;
    const char *executor;
    bool times_out; /* may end when idle */
    uint64_t task;  /* 0 if idle, and the rest is then unset */
    const char *type;
    const char *handler;
    const char *plugin;
    int64_t running_ms;
    bool awaiting; /* a child */
};

void engine_each_thread(void (*visit)(const struct thread_status *, void *context), void *context);
