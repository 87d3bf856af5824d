/*
 * Under `on-interrupt: fail` an attempt must be known after a power cut, which its slot (slots.h) does not
 * promise. So a note of its start is flushed first, and removed with its outcome.
 */
#pragma once

#include "base/base.h"

struct start_note {
    uint64_t task;
    uint32_t attempt;
    int64_t started_at;
};

/* A pool thread. Blocks until the note is stored. */
void start_note_store(uint64_t task, uint32_t attempt);
char *start_note_name(uint64_t task);
void start_note_remove(uint64_t task);
/* Those among `notes`, by task id. */
GHashTable *start_notes_read(GHashTable *notes);
