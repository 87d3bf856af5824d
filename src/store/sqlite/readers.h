/*
 * Reading, on a pool of read-only connections. Each statement is a transaction of its own, and a short one,
 * so that no read keeps the log from starting again.
 */
#pragma once

#include <pthread.h>

#include "store/backend.h"
#include "store/sqlite/db.h"

#define READERS_MAX 6

struct readers {
    struct backend backend;
    const char *path;
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t returned;
    struct db *idle[READERS_MAX]; /* the last is borrowed first, since its cache is most likely valid */
    int idle_count;
    int open_count;
};

/* Opens the first connection, so that reads work even when descriptors run out later. */
bool readers_init(struct readers *readers, const char *path, GError **error);
void readers_clear(struct readers *readers);
/* Borrows a connection, and begins a transaction on it. */
struct db *readers_begin(struct backend *backend);
/* False if anything failed on it. */
bool readers_end(struct backend *backend, struct db *db, GError **error);

/* The backend's methods that read. */
struct record *sqlite_get(struct backend *backend, uint64_t id, enum record_parts parts, GError **error);
bool sqlite_get_batch(struct backend *backend, uint64_t id, struct batch_record *batch, GError **error);
GBytes *sqlite_get_signal(struct backend *backend, uint64_t id, const char *name, GError **error);
bool sqlite_get_idempotency(struct backend *backend, struct idempotency *idempotency, GError **error);
GHashTable *sqlite_get_metadata(struct backend *backend, GError **error);
GPtrArray *sqlite_get_schedules(struct backend *backend, uint64_t *revision, bool *whole, GError **error);
GPtrArray *sqlite_get_many(struct backend *backend, const uint64_t *ids, size_t count, GError **error);
GPtrArray *sqlite_get_results(struct backend *backend, const GArray *ids, size_t bytes, GError **error);
GPtrArray *sqlite_get_ahead(struct backend *backend, const uint64_t *ids, size_t count, size_t bytes,
                            GError **error);
bool sqlite_recover(struct backend *backend, struct store_recovery *recovery, GError **error);

/* Those that search, in search.c. */
bool sqlite_scan(struct backend *backend, struct scan *scan, GError **error);
bool sqlite_count(struct backend *backend, const struct count_request *request, struct tally *tally,
                  GError **error);
bool sqlite_read_previews(struct backend *backend, GPtrArray *records, GError **error);
