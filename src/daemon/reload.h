/* The configuration in force, and its replacement: all of it or none. */
#pragma once

#include "config/load.h"

/* Takes over `config`. */
void reload_open(struct config *config, char *const *arguments);
/* Reloads happen only between these two. `apply` cannot fail: all has been checked by then. */
void reload_start(void (*apply)(const struct settings *));
void reload_stop(void);
void reload_close(void);

/* Valid until the next reload. */
const struct config *reload_config(void);
const struct settings *reload_settings(void);

/* The keys that changed, for the caller to free; NULL if the configuration was refused. */
char **reload_now(GError **error);
/* The same with the verdict only in the log. Before reload_start it is put off until then. */
void reload_on_signal(void);

/* Why the last reload was refused, or NULL. */
const char *reload_problem(void);
/* Changed keys that wait for a restart; never NULL. */
const char *const *reload_pending_keys(void);
