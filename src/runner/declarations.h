/*
 * The handlers that programs declare, with their keys, which the configuration takes in. They are kept in the
 * state folder too, so that after a restart a program's tasks are accepted, and its schedules stand, while it
 * is still starting or cannot start. For the loop's thread.
 */
#pragma once

#include "runner/plugin.h"

/* Of struct declaration, from the `handlers` of a hello. */
void declarations_add(GPtrArray *all, const char *plugin, const cJSON *handlers, bool has_command);
GPtrArray *declarations_new(void);

/* Puts a candidate's in force in place of the plugin's earlier ones, or changes nothing. */
bool declarations_admit(struct plugin *plugin, GError **error);
/* For a plugin that has just been found, and one that has gone. They take effect at the next catching up. */
void declarations_recall(struct plugin *plugin);
void declarations_forget(struct plugin *plugin);
/* Not while the daemon is applying a reload, since this applies new settings too. */
void declarations_catch_up(void);
