/* `taskd status`: status.c gathers the daemon's answers into one object, and status_page.c lays it out. */
#pragma once

#include "cli/output.h"

/* With an `earlier` status, which may be NULL, it also shows how many attempts end each second. */
void status_put(page *out, const cJSON *status, const cJSON *earlier);
