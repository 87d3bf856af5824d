/*
 * The PostgreSQL back end. The rules that span nodes are functions in sql/, and every call of one is a
 * transaction of its own; the C files only carry values there and back.
 */
#pragma once

#include <pthread.h>

#include "store/backend.h"
#include "store/postgres/rows.h"
#include "store/shared.h"

#define READERS 4

/* A claim of this node's. */
struct holding {
    uint64_t id;
    uint64_t fence;
    bool storing; /* its outcome has reached the writer */
};

/* Unfinished tasks, and what they take of `max-size`. */
struct backlog {
    int64_t tasks;
    int64_t bytes;
};

#define GROWTHS_KEPT 1024

struct postgres {
    struct backend backend;
    struct database database;
    char *name;
    char *home;
    int interrupt; /* an eventfd */

    /* The writer thread's. */
    struct link writer;
    int64_t serial;
    GPtrArray
        *doubted; /* the writes of commit `serial` while its fate is unknown; NULL unless it must persist */
    GHashTable *settled;                  /* results found out later, by write */
    struct backlog backlog;               /* as last counted, and with this node's commits since */
    struct backlog growths[GROWTHS_KEPT]; /* of the latest commits, by serial */

    struct link renewer;
    struct link claimer;
    struct link pruner;
    GArray *surplus; /* as in taskd.prune; NULL between rounds of pruning */

    struct listener *listener;

    pthread_mutex_t lock; /* guards from here to `held` */
    pthread_cond_t reader_returned;
    struct link readers[READERS];
    bool reader_busy[READERS];
    struct store_settings settings;
    struct backlog counted; /* for the writer, if `counted_at` is not 0 */
    int64_t counted_at;     /* the serial of the first commit that the count did not see */
    GHashTable *held;       /* struct holding, by id */

    /* As last seen. */
    _Atomic int64_t size_bytes;
    _Atomic int64_t finished;
    _Atomic int64_t unfinished_limit;
};

static inline struct postgres *postgres_of(struct backend *backend)
{
    return CONTAINER_OF(backend, struct postgres, backend);
}

static inline struct postgres *postgres_of_store(struct store *store)
{
    return postgres_of(store_backend(store));
}

/* Any thread. Runs a statement on one of the readers. */
PGresult *postgres_read(struct postgres *postgres, const char *sql, const struct pack *arguments,
                        GError **error);

bool postgres_commit(struct backend *backend, struct store_write *writes, GError **error);
bool postgres_probe(struct backend *backend, GError **error);

struct record *postgres_get(struct backend *backend, uint64_t id, enum record_parts parts, GError **error);
bool postgres_get_batch(struct backend *backend, uint64_t id, struct batch_record *batch, GError **error);
GBytes *postgres_get_signal(struct backend *backend, uint64_t id, const char *name, GError **error);
bool postgres_get_idempotency(struct backend *backend, struct idempotency *idempotency, GError **error);
GHashTable *postgres_get_metadata(struct backend *backend, GError **error);
GPtrArray *postgres_get_schedules(struct backend *backend, uint64_t *revision, bool *whole, GError **error);
bool postgres_scan(struct backend *backend, struct scan *scan, GError **error);
bool postgres_count(struct backend *backend, const struct count_request *request, struct tally *tally,
                    GError **error);
bool postgres_read_previews(struct backend *backend, GPtrArray *records, GError **error);
GPtrArray *postgres_get_results(struct backend *backend, const GArray *ids, size_t bytes, GError **error);
GPtrArray *postgres_get_many(struct backend *backend, const uint64_t *ids, size_t count, GError **error);

bool postgres_join(struct backend *backend, struct store_recovery *recovery, GError **error);
void listener_stop(struct postgres *postgres);
