/* Threads for all executors: the limit that they share, a clean start, and another try after a refusal. */
#pragma once

#include "executor/executor.h"

/* Call it first from a thread whose nice value and signal mask are the process's own. */
void thread_factory_init(void);

/* Takes one thread's share of the limit; `forced` goes past it. */
bool thread_budget_take(bool forced);
void thread_budget_return(void);
/* Negative while there are more threads than the limit. */
int thread_budget_left(void);

/* Starts a detached thread. Returns 0 or an errno value. */
int thread_start(void *(*main)(void *), void *argument, int64_t stack_bytes);
/* Gives the calling thread the worker's name and nice value. */
void thread_become(const struct worker *worker);

/* Zero it, then set `call`. */
struct thread_retry {
    GList link;
    void (*call)(struct thread_retry *); /* must not wait for a lock that callers of `thread_start` hold */
};

/* Calls back once, shortly, from the factory's own thread. */
void thread_retry_later(struct thread_retry *retry);
/* Afterwards the call is neither running nor due. */
void thread_retry_cancel(struct thread_retry *retry);
