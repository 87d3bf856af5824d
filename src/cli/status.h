/* `taskd status`: status.c gathers the daemon's answers into one object, and status_page.c lays it out. */
#pragma once

#include "cli/output.h"

/* With an `earlier` status, which may be NULL, it shows attempts a second in place of their total. */
void status_put(page *out, const cJSON *status, const cJSON *earlier);
