/* What the daemon's own process uses. Its hosts are not counted. One thread. */
#pragma once

#include "base/base.h"

struct process_usage {
    int64_t started_at; /* wall clock, in milliseconds */
    int64_t uptime_us;
    int64_t cpu_us;
    double cores_used;   /* this and the next: since an earlier reading, at least a second back */
    double machine_busy; /* 0 to 1 */
    double load_average;
    int64_t resident_bytes;
    int64_t threads;
    int64_t open_files;
    int64_t max_files;
};

struct process_usage process_read_usage(void);
int64_t process_started_at(void);
