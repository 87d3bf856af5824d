/* Finds a process's descendants through /proc. Takes no lock and allocates nothing, so the reaper may call
 * it. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

struct process {
    pid_t pid;
    pid_t parent;
    pid_t group;
    pid_t session;
    uint64_t started; /* in clock ticks */
    char state;       /* 'Z' for a zombie */
    char name[16];    /* in printable ASCII */
};

void processes_each_descendant(pid_t ancestor, void (*visit)(const struct process *, void *context),
                               void *context);
