/*
 * What a database must do to be a store. writer.c owns the writer thread, the order of writes, trying again
 * and the status; a back end only talks to its database.
 */
#pragma once

#include "store/store.h"

/* Embed it; CONTAINER_OF leads back. */
struct backend {
    const struct backend_methods *methods;
    _Atomic(const char *) outage; /* a problem that another thread than the writer has seen: static text */
};

struct backend_usage {
    int64_t size_bytes;
    uint64_t finished;
};

#define MAINTAIN_NEVER INT64_C(-1)

struct backend_methods {
    const char *kind;
    /* After a failed `probe` too: a disk too full for new tasks may have room for the outcomes of old ones.
     */
    bool retries_despite_probe;
    /* After the writer thread has ended. */
    void (*close)(struct backend *);

    /* These run on the writer thread. Their errors are shown in health and the log, so hold no secrets. */

    /* Before the first commit and after each reload. `settings` is borrowed, and its url is NULL. */
    void (*configure)(struct backend *, const struct store_settings *settings);
    /*
     * Stores the list, which is linked by `next`, in order and durably, and sets every `result`. Returns
     * false if the database cannot be written. Writes that must persist and are then WRITE_FAILED or
     * WRITE_UNSETTLED come again after each `probe` that succeeds (see `retries_despite_probe`). On
     * the way in, `result` is what the last try left, or WRITE_FAILED at the first.
     *
     * A write that is too large for one commit is left WRITE_PARTIAL, and comes again with the next. If a
     * problem starts first, it counts as done, or as failed if its `progress` says that it is not whole yet.
     */
    bool (*commit)(struct backend *, struct store_write *writes, GError **error);
    /* A few times a second during a problem: repairs what it can, and says whether writing works again. */
    bool (*probe)(struct backend *, GError **error);
    /*
     * One short step of retention. Called after `configure`, when the time that it last asked for in
     * `again_ms` (0: at once) has come and no write is waiting, and with `busy` after each commit: then it
     * does only what cannot be put off. Failing starts a problem.
     */
    bool (*maintain)(struct backend *, bool busy, int64_t *again_ms, GError **error);
    /* Called after each of the above, so it must not query the database. */
    void (*usage)(struct backend *, struct backend_usage *usage);

    /* These run on any thread, several at once, and mean what their namesakes in store.h do. */

    struct record *(*get)(struct backend *, uint64_t id, enum record_parts parts, GError **error);
    bool (*get_batch)(struct backend *, uint64_t id, struct batch_record *batch, GError **error);
    GBytes *(*get_signal)(struct backend *, uint64_t id, const char *name, GError **error);
    bool (*get_idempotency)(struct backend *, struct idempotency *idempotency, GError **error);
    GHashTable *(*get_metadata)(struct backend *, GError **error);
    GPtrArray *(*get_schedules)(struct backend *, uint64_t *revision, bool *whole, GError **error);
    bool (*scan)(struct backend *, struct scan *scan, GError **error);
    bool (*count)(struct backend *, const struct count_request *request, struct tally *tally, GError **error);
    bool (*read_previews)(struct backend *, GPtrArray *records, GError **error);
    GPtrArray *(*get_many)(struct backend *, const uint64_t *ids, size_t count, GError **error);
    GPtrArray *(*get_results)(struct backend *, const GArray *ids, size_t bytes, GError **error);
    /* NULL if it is shared. */
    GPtrArray *(*get_ahead)(struct backend *, const uint64_t *ids, size_t count, size_t bytes,
                            GError **error);
    bool (*recover)(struct backend *, struct store_recovery *recovery, GError **error);
};

/* A task's row and its share of the indexes, without the parts that vary. */
#define BARE_ROW_BYTES 128
/* How much of large writes one commit takes, so that it does not hold up the small ones. */
#define COMMIT_BYTES (8 << 20)
/* Roughly the bytes that it adds to a database. */
int64_t write_size(const struct store_write *write);

struct backend *sqlite_backend_open(const struct settings *settings, GError **error);
struct backend *postgres_backend_open(const struct settings *settings, GError **error);

/* A store on a back end that is already open, which it takes over. */
struct store *store_open_on(struct backend *backend, const struct store_settings *settings);
struct backend *store_backend(const struct store *store);
/* Any thread. A back end has noticed by itself that its database is gone: the writer probes it now. */
void store_request_probe(struct store *store);

/* A whole private store, piece by piece and in this order. Arguments are borrowed; false stops the walk. */
struct store_visitor {
    bool (*batch)(const struct batch_record *batch, void *context, GError **error); /* final states only */
    bool (*task)(const struct record *record, void *context, GError **error); /* by id, with every part */
    bool (*idempotency)(const struct idempotency *idempotency, int64_t expires_at, void *context,
                        GError **error);
    bool (*metadata)(const char *name, const char *text, void *context, GError **error);
    bool (*schedule)(const struct stored_schedule *schedule, void *context, GError **error);
    void *context;
};

bool sqlite_exists(const char *state_dir);
bool sqlite_export(const char *state_dir, const struct store_visitor *visitor, GError **error);
/* A consistent copy, also while a daemon runs. `file` must not exist. */
bool sqlite_backup(const char *state_dir, const char *file, GError **error);
/* For `taskd store copy`: all that `sqlite_export` gives goes into the database at `url`, or nothing does. */
bool postgres_import(const char *url, const char *state_dir, uint64_t *task_count, GError **error);
