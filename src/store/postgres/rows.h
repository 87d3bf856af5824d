/* Records as rows. */
#pragma once

#include "store/postgres/link.h"
#include "store/shared.h"

/* The most rows that one step of a long job handles under the cluster's lock. */
#define STEP 400
/* A larger result is not copied to the tasks that inherit it. */
#define MAX_COPIED 256
/* For how many revisions a deleted schedule leaves its row. A node that is further behind reads them all. */
#define DELETIONS_KEPT 200000
/* What a task takes of `max-size` besides its payload, result and logs. */
#define TASK_BYTES 300
#define OWN_OR_BATCHS(column)                                                                          \
    "CASE WHEN t.batch IS NULL OR t.shared_bytes IS NULL OR t." #column " IS NOT NULL THEN t." #column \
    " ELSE (SELECT " #column " FROM taskd.batch WHERE id = t.batch) END"

/* What a taskd.record holds besides its struct record. */
struct record_extras {
    int write;
    bool counted;
    uint64_t payload_from;      /* the task whose result is the payload */
    const struct change *batch; /* not NULL for a part of a batch: its lines from `start` up to `end` */
    size_t start, end;
    const struct batch_slice *slice; /* the one that has the line `start` */
};

void pack_record(struct pack *pack, const struct database *database, const struct record *record,
                 struct record_extras extras);
/* As taskd.outcome. */
void pack_outcome(struct pack *pack, const struct database *database, int write, const struct record *record);
/* The blob of all that is submitted and has no column. Returns its size. */
size_t pack_fields(struct pack *pack, const struct record *record);

/* Those that a result lacks are left unset in the record. */
/* clang-format off */
#define RECORD_COLUMNS(X) \
    X(id) X(submitted_at) X(due_at) X(batch) X(parent) X(priority) X(depth) X(blocked) X(inherits) X(type) \
    X(owner) X(context) X(after) X(payload) X(payload_from) X(fields) X(executor) X(state) X(finished_at) \
    X(attempts_used) X(error) X(attempts) X(logs) X(result) X(status_fields) X(lost) X(fence) X(claimed_at) \
    X(wait) X(wait_numbers) X(handler) X(holder) X(thread) X(plugin) X(progress) X(rank) X(turn) X(counted) \
    X(holds_key) X(expires_at) X(cancelling) \
    X(steps)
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
