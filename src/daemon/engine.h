/* Wires the task layer, its queues, the pools and the schedules together: start, reload and stop. */
#pragma once

#include "config/settings.h"
#include "store/store.h"

/* Reads the store and resumes its tasks. Call it once the plugins have loaded. */
bool engine_start(const struct settings *settings, struct store *store, GError **error);
void engine_configure(const struct settings *settings);
void engine_plugins_changed(void);

/*
 * Refuses new submissions and drains. `stopped` is called once all outcomes are stored, or no more can be,
 * and every request has been answered. A second call ends the grace period at once.
 */
void engine_stop(void (*stopped)(void));
/* After `stopped`. False if a handler still runs inside the daemon, which must then leave by _exit. */
bool engine_close(void);
