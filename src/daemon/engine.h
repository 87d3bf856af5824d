/* Wires the task layer, its queues, the pools and the schedules together: start, reload and close. */
#pragma once

#include "config/settings.h"
#include "store/store.h"
#include "task/core/state.h"

/* Reads the store and resumes its tasks. Call it once the plugins have loaded. */
bool engine_start(const struct settings *settings, struct store *store, GError **error);
void engine_configure(const struct settings *settings);
void engine_plugins_changed(void);

/* After stopping_begin has ended. False if a handler still runs inside the daemon, which must then leave by
 * _exit. */
bool engine_close(void);
