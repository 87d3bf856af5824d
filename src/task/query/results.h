/*
 * The outcomes of tasks and of the members of batches, in order, a piece at a time. It works wherever they
 * are kept, and checks no owner.
 */
#pragma once

#include "model/json.h"

struct results;

/* Borrowed for the length of the callback. */
struct results_piece {
    const GError *error;
    /* At least `id`, `state`, `result` and `error` of each. A task that is gone has STATE_PRUNED. */
    const GPtrArray *records;
    GBytes *lines; /* the same, as a line of JSON for each */
    bool last;
};

/* `ids` (uint64_t) are tasks and batches. It gains a reference. */
struct results *results_new(GArray *ids);
/* Not while it is reading; from inside `done` is fine. */
void results_free(struct results *results);
/* Reads the next piece, of about a megabyte or one result. `done` is never called from inside this call. */
void results_read(struct results *results, void (*done)(const struct results_piece *, void *context),
                  void *context);

/*
 * All the lines in one piece. It fails with ERROR_TOO_LARGE past `payload-size`, with ERROR_BUSY if one of
 * the tasks is unfinished, and with ERROR_UNAVAILABLE if the store cannot be read.
 */
void results_gather(GArray *ids, void (*done)(GBytes *lines, const GError *, void *context), void *context);
