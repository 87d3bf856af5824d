/* A warning for each task that fails for good. Of a flood, each type's first few are named and the rest
 * counted. */
#pragma once

#include "model/record.h"

void failure_log_add(const struct record *record);
/* Logs the counts now. */
void failure_log_flush(void);
