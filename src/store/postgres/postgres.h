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
/* What a task takes of `max-size` besides its payload, as in taskd.measure. */
#define ROW_BYTES 300

/* A claim of this node's. */
struct holding {
    uint64_t id;
    uint64_t fence;
    bool storing; /* its outcome has reached the writer */
};

struct postgres {
    struct backend backend;
    struct database database;
    char *name;
    char *home;
    int interrupt; /* an eventfd */

    /* The writer thread's. */
    struct link writer;
    int64_t serial;
    GPtrArray *doubted;  /* the writes of commit `serial` while its fate is unknown; NULL unless it insists */
    GHashTable *settled; /* results found out later, by write */

    struct link renewer;
    struct link claimer;
    struct link pruner;
    struct pruning {
        bool under_way;
        int64_t surplus_failures;
        int64_t surplus;
    } pruning;

    struct listener *listener;

    pthread_mutex_t lock; /* guards from here to `queues` */
    pthread_cond_t reader_returned;
    struct link readers[READERS];
    bool reader_busy[READERS];
    struct store_settings settings;
    GHashTable *held; /* struct holding, by id */
    GArray *queues;   /* struct pool_offer: those whose policy may refuse a task */

    /* As last seen. */
    _Atomic int64_t size_bytes;
    _Atomic int64_t finished;
    _Atomic int64_t unfinished;
    _Atomic int64_t unfinished_limit;
    _Atomic int64_t unfinished_bytes;
};

static inline struct postgres *postgres_of(struct backend *backend)
{
    return CONTAINER_OF(backend, struct postgres, backend);
}

/* Any thread. Runs a statement that changes nothing. */
PGresult *postgres_read(struct postgres *postgres, const char *sql, const struct pack *arguments,
                        GError **error);

bool postgres_commit(struct backend *backend, struct store_write *writes, GError **error);
bool postgres_probe(struct backend *backend, GError **error);

struct record *postgres_get(struct backend *backend, uint64_t id, enum record_parts parts, GError **error);
bool postgres_get_batch(struct backend *backend, uint64_t id, struct batch_record *batch, GError **error);
bool postgres_get_idempotency(struct backend *backend, struct idempotency *idempotency, GError **error);
GHashTable *postgres_get_notes(struct backend *backend, GError **error);
GPtrArray *postgres_list(struct backend *backend, const struct task_filter *filter, size_t limit,
                         GError **error);
GPtrArray *postgres_get_many(struct backend *backend, const uint64_t *ids, size_t count, GError **error);

bool postgres_join(struct backend *backend, struct store_recovery *recovery, GError **error);
void listener_stop(struct postgres *postgres);
