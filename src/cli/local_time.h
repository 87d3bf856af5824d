/* Times as people type them, in this machine's zone. The daemon takes only instants with an offset. */
#pragma once

#include "base/base.h"

enum bare_time { BARE_TIME_TODAY, BARE_TIME_NEXT };

/*
 * Reads "18:30", "18:30:15", "2027-01-02", "2027-01-02 18:30" or "tomorrow 9:00". `bare` says which day a
 * time alone is on. False for any other text, and for a day or time that does not exist.
 */
bool local_time_parse(const char *text, enum bare_time bare, int64_t now_ms, int64_t *wall_ms);
