/* The log of one attempt. Past its limit it keeps its start and its end. */
#pragma once

#include "base/base.h"

/* Zero it, then set `limit`. */
struct task_log {
    size_t limit;
    uint64_t total;
    GString *kept;
};

void task_log_append(struct task_log *log, const char *bytes, size_t size);
/* At most `limit` bytes, as if `more` had been appended. NULL if that is nothing. */
GBytes *task_log_read(const struct task_log *log, const char *more, size_t more_size);
void task_log_clear(struct task_log *log);
