/* The configuration in force, and its replacement: all of it or none. */
#pragma once

#include "config/load.h"

typedef void reload_apply(const struct settings *earlier, const struct settings *settings);

/* Takes over `config`. */
void reload_open(struct config *config, char *const *arguments);
/* Reloads happen only between these two. `apply` cannot fail: all has been checked by then. */
void reload_start(reload_apply *apply);
void reload_stop(void);
/* After a stop, turn the loop until this is false. */
bool reload_is_loading(void);
void reload_close(void);

/* actuator_reloaded gets the verdict for `caller`, unless that is NULL. It waits for reload_start. */
void reload_request(void *caller);

/* Puts what the handlers declare in force, in place of what they declared before. NULL if that is refused. */
const struct settings *reload_declare(GPtrArray *declarations, GError **error);

/* With those declarations. Valid until the next reload or declaration. */
const struct config *reload_config(void);
/* Why the last reload was refused, or NULL. */
const char *reload_problem(void);
