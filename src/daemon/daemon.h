/* The daemon: every layer wired together, from start to stop. */
#pragma once

#include "config/load.h"

/*
 * Serves until it is told to stop. Takes over `config`, which has no errors; `arguments` are read again at
 * each reload. False if it could not start. Call it before any other thread exists.
 */
bool daemon_run(struct config *config, char *const *arguments, GError **error);
