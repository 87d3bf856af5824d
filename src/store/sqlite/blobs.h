/*
 * Values that are stored once, however many rows use them. Such a row has the blob's id, an integer, where
 * the bytes would be. That id is the id of the task or batch that the value came from, plus a blob_role.
 */
#pragma once

#include "store/sqlite/db.h"

enum blob_role { BLOB_PAYLOAD, BLOB_RESULT, BLOB_FIELDS };

/* Counts `users` more rows as using it. False if there is no such blob. */
bool blob_share(struct db *db, uint64_t id, int64_t users);
/* The same, after storing `bytes` if need be. Returns what the rows should hold. */
struct value blob_put(struct db *db, uint64_t id, struct value bytes, int64_t users);
/* Before the rows of these tasks are deleted. Only with `overwrite` are unused blobs wiped from the file. */
void blobs_release(struct db *db, uint64_t first, uint64_t last, bool overwrite);
/* A column's own bytes, or those of the blob that it names. */
GBytes *column_bytes(struct db *db, sqlite3_stmt *row, int column);
