/* How an executor is sized and what it does when it is full. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum growth { GROWTH_QUEUE_FIRST, GROWTH_THREADS_FIRST };
enum rejection_policy {
    POLICY_ABORT,
    POLICY_CALLER_RUNS,
    POLICY_DISCARD,
    POLICY_DISCARD_OLDEST,
    POLICY_DEFER
};

struct executor_options {
    int core_size;
    int max_size;
    int queue_capacity; /* 0: hand-off; INT32_MAX: unbounded */
    int64_t keep_alive_ms;
    bool core_timeout;
    enum growth growth;
    enum rejection_policy policy;
    const char *thread_name_prefix; /* the executor keeps a copy */
    bool prestart;
    int nice;
    int64_t stack_bytes; /* 0: the system's */
};
