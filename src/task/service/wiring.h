/* What the service offers to daemon/engine.c alone. */
#pragma once

#include "pool/pool.h"
#include "task/attempt/run.h"
#include "task/core/state.h"
#include "task/core/task.h"

/* Begins the graceful stop. A second call ends every grace period at once. */
void stopping_begin(const struct stop_hooks *hooks);
/* From now on a stop does not wait past the executors' periods. It begins none. */
void stopping_skip_own_periods(void);
/* A reload may have given a type its own period, or taken it away. */
void stopping_follow_settings(void);
task_observer stopping_observe;

/* Tasks that a handler submits and awaits. */
extern const struct child_operations child_operations;
/* Whether a running task may still make or revive children. */
bool children_check(const struct run *run, GError **error);
/*
 * On the parent's pool thread: whether such a child could ever run. Sets `is_twin` if an unfinished ancestor
 * has its unique value.
 */
bool ancestors_check(const struct record *parent, const struct record *child, bool *is_twin, GError **error);

extern const struct step_keeper step_keeper;
/* For a step that a memory-only task has just gained. */
void step_children_pin(const struct step *step);
task_observer step_children_observe;

/* An operator's pauses of executors, which the store remembers. */
/* Pauses the pools that the metadata says are paused, and resumes the others. */
void pauses_follow_metadata(GHashTable *metadata);
/* Whether metadata read from then on may lack a pause or resume that this daemon has made. */
bool pauses_changed_since(int64_t steady_us);
/* For a pool that has left the configuration. */
void pauses_forget(const struct pool *pool);

/* Finishes the cascading retries that an earlier daemon, or another node, has left half done. */
void cascades_follow_metadata(GHashTable *metadata);
