/*
 * A record as rows. `tasks` has it as it was submitted, and is only appended to; `statuses` has what has
 * happened since, if anything has. So finishing a task never touches its payload, nor makes a row outgrow its
 * page.
 */
#pragma once

#include "store/backend.h"
#include "store/sqlite/db.h"

struct row_writer {
    struct db *db;
    GByteArray *scratch;
    /* Clear it for each write. A follow-up has the very bytes of its cause, and so gets the same blob. */
    struct value last_blob;
    uint64_t last_blob_id;
};

void rows_insert_task(struct row_writer *writer, const struct record *record);
/* The tasks for a batch's lines from `start` up to `end`, which lie within `members`. */
void rows_insert_members(struct row_writer *writer, const struct batch_slice *members,
                         const struct span *lines, size_t start, size_t end);
/* Writes those parts of the status that a change of this kind does. */
void rows_write_status(struct row_writer *writer, uint64_t id, const struct record *record,
                       enum change_kind kind);
/* Makes a parent's result a task's payload. `result` may be NULL if the parent is stored. */
void rows_inherit(struct db *db, uint64_t id, uint64_t parent_id, GBytes *result);
/* Ids from `first` to `last`, inclusive. */
void rows_delete(struct db *db, uint64_t first, uint64_t last, bool overwrite_blobs);

/* The tasks from `first` to `last`, in order, for `rows_next`. */
sqlite3_stmt *rows_select(struct db *db, uint64_t first, uint64_t last, enum record_parts parts);
/* NULL after the last one, or on failure. */
struct record *rows_next(struct db *db, sqlite3_stmt *rows);
struct record *rows_get(struct db *db, uint64_t id, enum record_parts parts);

/* From a query of name, head and perhaps value. */
struct step *rows_next_step(struct db *db, sqlite3_stmt *rows);
/* NULL if there is none. */
GBytes *rows_get_signal(struct db *db, uint64_t id, const char *name);

#define BATCH_COLUMNS "id, owner, total, succeeded, failed, timed_out, cancelled, discarded"
/* From a query of BATCH_COLUMNS. */
bool rows_next_batch(struct db *db, sqlite3_stmt *rows, struct batch_record *batch);

/* From a query that starts with id and fingerprint. */
bool rows_next_idempotency(struct db *db, sqlite3_stmt *rows, struct idempotency *idempotency);
/* All of them, as struct stored_schedule. */
GPtrArray *rows_get_schedules(struct db *db);
