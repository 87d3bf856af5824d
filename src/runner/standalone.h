/* One program without a daemon, for `taskd try`. The thread that starts it serves as the loop. */
#pragma once

#include "config/load.h"
#include "runner/core/call.h"

/* Whether `word` names a program's file, or could name a configured plugin, rather than a shared library. */
bool standalone_is_program(const char *word);
/*
 * `settings` (struct setting) win over the plugin's configured ones. Returns the configuration with what the
 * handlers declare, or NULL. Call standalone_stop either way.
 */
const struct settings *standalone_start(const struct config *config, const char *word, const GArray *settings,
                                        GError **error);
/* Sets the call's type settings and limits, and runs it. Its callbacks may run further calls. */
enum call_result standalone_run(struct plugin_call *call);
void standalone_stop(void);
