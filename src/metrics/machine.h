/* How busy the processors are that this process may use, and what the process itself uses. */
#pragma once

#include "base/base.h"

/* Those that affinity and the cgroup quota allow. Any thread. */
int machine_count_cores(void);

/* Counters that only grow: two samples make a measurement. */
struct machine_sample {
    int64_t taken_us;    /* steady clock; 0 in a sample never taken */
    uint64_t idle_ticks; /* of the processors that affinity allows */
    uint64_t total_ticks;
    uint64_t throttled; /* periods in which a cgroup's quota held this process back */
    int processors;
    int runnable; /* threads on the whole machine that run or wait for a processor now, besides the caller */
};

/* Reads /proc and /sys, unless the last sample is younger than `fresh_us`. One thread. */
struct machine_sample machine_read(int64_t fresh_us);

/* How many more processors this process could have kept busy; NaN if the samples are too close to tell. */
double machine_idle_cores(const struct machine_sample *before, const struct machine_sample *after);

/* The daemon's hosts are not counted. One thread. */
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
