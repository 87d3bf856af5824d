/* Records as rows. */
#pragma once

#include "store/postgres/link.h"
#include "store/store.h"

/* As taskd.record. `line`, if not NULL, stands in for the payload. */
void pack_record(struct pack *pack, const struct database *database, const struct record *record,
                 const struct span *line, bool counted);
/* As taskd.outcome. */
void pack_outcome(struct pack *pack, const struct database *database, int write, const struct record *record);

#define PROGRESS_SCALE 1e6

/* Those that a result lacks are left unset in the record. */
/* clang-format off */
#define RECORD_COLUMNS(X) \
    X(id) X(submitted_at) X(due_at) X(timeout_ms) X(batch) X(parent) X(priority) X(depth) X(blocked) \
    X(inherits) X(type) X(owner) X(on_success) X(on_failure) X(key) X(context) X(after) X(payload) \
    X(executor) X(state) X(finished_at) X(attempts_used) X(interruptions) X(alone) X(error) X(attempts) \
    X(logs) X(result) X(lost) X(fence) X(reason) X(claimed_at) X(holder) X(thread) X(plugin) X(progress) \
    X(rank) X(turn) X(counted)
/* clang-format on */

#define AS_COLUMN_FIELD(name) int name;
struct record_columns {
    RECORD_COLUMNS(AS_COLUMN_FIELD)
};

void record_columns_find(struct record_columns *columns, const PGresult *result);

/*
 * Attempts that were lost with their nodes join the record's own; with `last_lost`, the last goes there
 * instead. A row with a `holder` gains a running attempt.
 */
struct record *record_from_row(struct row row, const struct record_columns *columns,
                               struct attempt *last_lost);
