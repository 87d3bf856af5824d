/* The task layer as a whole: start, reload and stop. All of src/task is for the loop's thread. */
#pragma once

#include "config/settings.h"
#include "store/store.h"

/* Reads the store and resumes its tasks. Call it once the plugins have loaded. */
bool engine_start(const struct settings *settings, struct store *store, GError **error);
void engine_configure(const struct settings *settings);
void engine_plugins_changed(void);

/*
 * Refuses new submissions and drains. `stopped` is called once all outcomes are stored, or no more can be,
 * and every inquiry has been answered. A second call ends the grace period at once.
 */
void engine_stop(void (*stopped)(void));
/* After `stopped`. False if a handler still runs inside the daemon, which must then leave by _exit. */
bool engine_close(void);

const struct settings *engine_settings(void);
struct store *engine_store(void);
bool engine_is_stopping(void);

/* Counts a request body against taskd.limits.memory. Finished records give way first. */
bool engine_reserve_memory(size_t bytes, GError **error);
void engine_release_memory(size_t bytes);

struct engine_stats {
    uint64_t unfinished[STATE_SUCCEEDED]; /* by state */
    int64_t oldest_age_ms;
    size_t memory_bytes;
};

void engine_read_stats(struct engine_stats *stats);

struct type_stats {
    const char *name;
    const char *executor;
    bool known;                  /* can be submitted */
    uint64_t without_handler;    /* tasks that wait because no plugin offers it */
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
