/* Tasks that another task's fate causes: `then`, `on-failure` and `on-rejected`. They have no id or executor
 * yet. */
#pragma once

#include "config/settings.h"
#include "model/record.h"

/* NULL unless the record is final and calls for one. */
struct record *follow_up_of_outcome(const struct record *cause, const struct type_settings *settings);
/* NULL if `type` is. */
struct record *follow_up_of_rejection(const struct record *cause, const char *type);
