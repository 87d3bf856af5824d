/*
 * The index of keys, groups, parents, schedules and context headers. Each such value is a term, known by its
 * hash, so a look-up gives candidates that the caller must compare.
 *
 * A B-tree by term would dirty a page for each term in a commit. Here a commit appends one row to
 * `recent_terms`, and once those rows hold SEGMENT_ENTRIES they become a segment: a row for each bucket of
 * hashes. A look-up reads the recent rows, and one row of each segment. Entries outlast their tasks, until
 * pruning finds most of a segment dead and moves the rest back among the recent ones.
 */
#pragma once

#include "store/scan.h"
#include "store/sqlite/db.h"

#define SEGMENT_ENTRIES 8192
#define PENDING_TERMS 240

/* As it is stored, in little-endian order. */
struct term_entry {
    uint32_t hash;
    uint32_t count; /* of neighbouring ids */
    uint64_t first_id;
};

/* The writer's. Zero it and set `db`. */
struct terms {
    struct db *db;
    struct term_entry pending[PENDING_TERMS]; /* as many as fit in a page */
    unsigned pending_count;
    int64_t deleted; /* tasks, since a segment was last inspected */
    int64_t inspected;
};

/* For `count` tasks from `first_id` on. The context is apart, since all the slices of a batch share it. */
void terms_add(struct terms *terms, const struct record *record, uint64_t first_id, size_t count);
void terms_add_context(struct terms *terms, const char *context, uint64_t first_id, size_t count);
void terms_note_deleted(struct terms *terms, int count);
void terms_flush(struct terms *terms);

/* False if the filter has no term. The caller holds a transaction. */
bool terms_find(struct db *db, const struct task_filter *filter, struct candidates *candidates);
