/* What the whole task layer shares. All of the layer is for the loop's thread, unless it says otherwise. */
#pragma once

#include "config/settings.h"
#include "store/store.h"

#define TASKD_IS_STOPPING "taskd is stopping; try again once it is back"
#define TOO_MANY_UNFINISHED "too many tasks are unfinished; try again later, or raise taskd.limits.pending"

/* Set up by daemon/engine.c. */
struct engine {
    const struct settings *settings;
    struct store *store;
    const struct queue_operations *memory_queue;
    const struct queue_operations *durable_queue;
    bool unwritable;
    bool winding_down; /* asked to stop: types with their own period start no more tasks */
    bool stopping;     /* the last drain */
    bool stopped;
    unsigned recovering;    /* interrupted attempts that are not stored yet */
    unsigned async_pending; /* reads and writes of the store that a stop waits for */
    unsigned stepping;      /* steppers that have work left */
};

extern struct engine engine;

/* The steps of a stop, in their order. */
struct stop_hooks {
    /* No task is waited for under its type's own period any more, and the last drain begins. */
    void (*draining)(void);
    /* Nothing runs any more. Submissions are still stored, until it calls `proceed`. */
    void (*drained)(void (*proceed)(void));
    /* All outcomes are stored, or no more can be, and every request has been answered. */
    void (*stopped)(void);
};

/* For other layers. */
const struct settings *engine_settings(void);
struct store *engine_store(void);
bool engine_is_stopping(void);

/* async_work_start, counted in `async_pending` until its `done` is called. */
void engine_async_work_start(struct async_work *async, enum shared_queue queue);

/* Work that grows with a user's input, done a slice in each turn of the loop. Zero it and set `step`. */
struct stepper {
    bool (*step)(struct stepper *); /* does one small piece; false if there was none */
    bool running;
    struct message message;
};

/* The first slice comes at the end of this turn. Harmless while it runs. */
void stepper_start(struct stepper *stepper);

/* Call it when `unwritable` or `recovering` has changed: durable pools start nothing while either holds. */
void engine_update_hold(void);
bool engine_can_write(GError **error);
/* The error for a write that was not done. */
GError *write_error(enum write_result result);
struct change *write_add(struct store_write *write, enum change_kind kind);
void write_add_metadata(struct store_write *write, const char *name, const char *text);
/* Hands it to the store or, if it has no changes, calls `done` at once. */
void write_or_skip(struct store_write *write, void (*done)(struct store_write *, enum write_result));
/* Stored sooner or later; nobody waits for it. NULL as the text removes the entry. */
void metadata_write(const char *name, const char *text);
