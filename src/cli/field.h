/* Reading the daemon's answers. A path is names joined by dots; what is missing reads as empty, 0 or false.
 */
#pragma once

#include <cjson/cJSON.h>

#include "base/base.h"

const cJSON *field(const cJSON *json, const char *path);
const char *field_text(const cJSON *json, const char *path);
double field_number(const cJSON *json, const char *path);
bool field_flag(const cJSON *json, const char *path);
/* Wall-clock milliseconds. */
int64_t field_instant(const cJSON *json, const char *path);
