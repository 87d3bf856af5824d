/* Finds descendants through /proc, since a process can leave its group and session but not its ancestry. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct process {
    pid_t pid;
    pid_t parent;
    pid_t group;
    pid_t session;
    uint64_t started;      /* by processes_now */
    int64_t reaped_cpu_ms; /* of the children that it has waited for */
    int64_t page_faults;
    int64_t resident_pages;
    char state;    /* 'Z' for a zombie */
    char name[16]; /* in printable ASCII */
};

uint64_t processes_now(void);
/* 0 if the clock cannot be read. */
int64_t cpu_clock_us(clockid_t clock);
/* False if the process is gone. */
bool process_read(pid_t pid, struct process *process);
/*
 * `branch` is the ancestor's child that leads to the process, or is it. Takes no lock, allocates nothing and
 * calls the kernel through syscall(), as the exec plugin's reaper needs.
 */
void processes_each_descendant(pid_t ancestor,
                               void (*visit)(const struct process *, const struct process *branch,
                                             void *context),
                               void *context);
/*
 * Kills the children that `chooses` picks, or all if it is NULL, with their descendants, and reaps those that
 * are the caller's own. Returns how many could be signalled.
 */
size_t processes_kill_branches(pid_t ancestor, bool (*chooses)(const struct process *child, void *context),
                               void *context);
