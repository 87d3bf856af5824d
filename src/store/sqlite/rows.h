/*
 * A record as rows. `tasks` has it as it was submitted, and is only appended to; `statuses` has what has
 * happened since, if anything has. So finishing a task never touches its payload, nor makes a row outgrow its
 * page.
 */
#pragma once

#include "store/sqlite/db.h"
#include "store/store.h"

/* `scratch` is working space. */
void rows_insert_task(struct db *db, GByteArray *scratch, const struct record *record);
void rows_insert_batch_tasks(struct db *db, GByteArray *scratch, const struct record *pattern,
                             const struct span *lines, size_t count);
/* Writes what CHANGE_UPDATE does. */
void rows_update_status(struct db *db, GByteArray *scratch, const struct record *record);
/* Ids from `first` to `last`, inclusive. */
void rows_delete(struct db *db, uint64_t first, uint64_t last);

/* The tasks from `first` to `last`, in order, for `rows_next`. */
sqlite3_stmt *rows_select(struct db *db, uint64_t first, uint64_t last, enum record_parts parts);
/* NULL after the last one, or on failure. */
struct record *rows_next(struct db *db, sqlite3_stmt *rows);
struct record *rows_get(struct db *db, uint64_t id, enum record_parts parts);

#define BATCH_COLUMNS "id, owner, total, succeeded, failed, timed_out, cancelled, discarded"
/* From a query of BATCH_COLUMNS. */
bool rows_next_batch(struct db *db, sqlite3_stmt *rows, struct batch_record *batch);

/* From a query that starts with id and fingerprint. */
bool rows_next_idempotency(struct db *db, sqlite3_stmt *rows, struct idempotency *idempotency);

typedef struct record stored_record;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(stored_record, record_free)
