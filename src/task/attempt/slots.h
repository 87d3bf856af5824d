/*
 * The file `running` in the state folder: a slot for each durable attempt from its start until its outcome is
 * stored. It is mapped and never flushed, so it costs no system call and survives the death of the process,
 * though not of the machine. The next start reads from it which attempts were cut short, and by what.
 */
#pragma once

#include "model/record.h"

struct run_slot {
    _Atomic uint64_t task; /* 0: free. Written last */
    int64_t started_at;
    uint32_t attempt;
    volatile int16_t fault; /* the signal that this attempt raised, or SLOT_EXITED */
    volatile bool cancelled;
    char thread[49];
    char plugin[56];
};

#define SLOT_EXITED (-1)

/* Returns the slots that the last daemon left in use, by task id. The caller releases each. */
GHashTable *slots_open(const char *state_dir, GError **error);
void slots_release_all(GHashTable *slots);
/* For a slot that the last daemon left: the attempt, and what ended it. */
struct attempt slot_read_attempt(const struct run_slot *slot);
char *slot_describe_end(const struct run_slot *slot);

/* A pool thread. Blocks while too many outcomes wait for the store. A crash on this thread now marks the
 * slot. */
struct run_slot *slot_acquire(void);
/* The same thread, when the handler has returned. `weight` counts as waiting for the store. */
void slot_finish(size_t weight);
/* The loop. */
void slot_release(struct run_slot *slot, size_t weight);
/* A pool thread calls this last. */
void slots_thread_ends(void);
