/* Which cancelled tasks a retry revives, and in what order. It touches nothing shared. */
#pragma once

#include "model/record.h"

struct plan_task {
    uint64_t id;
    uint64_t batch;
    GArray *after; /* only of a candidate */
};

/* Whether it was cancelled because one of its `after` did not succeed. */
bool plan_is_candidate(const struct record *record);

/*
 * Both arrays hold struct plan_task. Appends to `plan` each of `candidates`, which are newest first, that
 * runs after a task of the plan or its batch, directly or not. Then it sorts the plan from `retried` on:
 * oldest first, but every task behind its parents.
 */
void plan_extend(GArray *plan, unsigned retried, const GArray *candidates);

/* Ids (uint64_t) as text, in which a run of neighbours is short, and back. */
void plan_write_ids(GString *text, const GArray *ids);
GArray *plan_read_ids(const char *text);
