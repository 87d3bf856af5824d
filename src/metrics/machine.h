/* How busy the processors are that this process may use. */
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

/* The share of time that the processors were busy, 0 to 1; NaN if the samples are too close to tell. */
double machine_busy_share(const struct machine_sample *before, const struct machine_sample *after);
/* How many more processors this process could have kept busy; NaN likewise. */
double machine_idle_cores(const struct machine_sample *before, const struct machine_sample *after);

/* For the kernel's files of labelled numbers. 0 if `text` is NULL or lacks the label. */
uint64_t proc_number_after(const char *text, const char *label);
