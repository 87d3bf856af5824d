/* Taking up tasks that another daemon left: the last one here, or another node. */
#pragma once

#include "base/base.h"

/* Starts the ids, and resumes a private store's unfinished tasks in their order. */
bool recovery_run(GHashTable *notes, GError **error);
