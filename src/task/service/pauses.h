/* An operator's pauses of executors, which the store remembers. */
#pragma once

#include "pool/pool.h"

/* Pauses the pools that the notes say are paused, and resumes the others. */
void pauses_follow_notes(GHashTable *notes);
/* Whether notes read from then on may lack a pause or resume that this daemon has made. */
bool pauses_changed_since(int64_t steady_us);
/* For a pool that has left the configuration. */
void pauses_forget(const struct pool *pool);
