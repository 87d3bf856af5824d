/* Wires the task layer, its queues, the pools and the schedules together: start, reload and stop. */
#pragma once

#include "config/settings.h"
#include "store/store.h"
#include "task/core/state.h"

/* Reads the store and resumes its tasks. Call it once the plugins have loaded. */
bool engine_start(const struct settings *settings, struct store *store, GError **error);
void engine_configure(const struct settings *settings);
void engine_plugins_changed(void);

/* Begins to stop. A second call ends every grace period at once. */
void engine_stop(const struct stop_hooks *hooks);
/* From now on a stop does not wait past the executors' periods. It begins none. */
void engine_skip_own_periods(void);
/* After `stopped`. False if a handler still runs inside the daemon, which must then leave by _exit. */
bool engine_close(void);
