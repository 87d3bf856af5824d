/*
 * Where tasks are kept: SQLite in the state folder, or PostgreSQL shared with other nodes.
 *
 * Writes are handed over on the loop's thread. One writer thread commits all that has gathered while its last
 * commit was flushing, in order, and the loop hears back once it is on disk. Only writes that are large or
 * `deferrable` may be overtaken. Reads block, so they are for background jobs and pool threads; they see
 * every write whose `done` has been called.
 *
 * A private store tells only final states apart: an unfinished task comes back in the state last written, and
 * the task layer knows the true one.
 */
#pragma once

#include "base/loop.h"
#include "config/settings.h"
#include "model/submission.h"
#include "store/scan.h"

struct store;

/* Creates the store if it is new. The caller has made the state folder and holds its lock. Nothing is pruned
 * for its age until `store_configure`. */
struct store *store_open(const struct settings *settings, GError **error);
/* Commits what it still can, without calling back. */
void store_close(struct store *store);
/* Retention and size. The store prunes by itself, in small steps between commits. */
void store_configure(struct store *store, const struct store_settings *settings);

#define IDEMPOTENCY_MS (INT64_C(24) * 60 * 60 * 1000)

struct idempotency {
    char *key; /* already scoped to its owner */
    uint64_t id;
    uint8_t fingerprint[FINGERPRINT_SIZE];
};

/* schedule/state.c gives the bytes their meaning. */
struct stored_schedule {
    char *name;
    uint64_t version;   /* rises with each change; an id, in a private store */
    uint64_t replaces;  /* in a change: the version before it, or 0 for a new schedule */
    GBytes *definition; /* NULL if it has not changed */
    GBytes *state;      /* NULL if the schedule has been deleted */
};

/* An empty array that owns the ones put in it. */
GPtrArray *stored_schedules_new(void);

/* The store itself keeps each batch's counts, and keeps the `after` of a blocked task from being pruned. */
enum change_kind {
    CHANGE_INSERT,       /* record; it may be final already */
    CHANGE_INSERT_BATCH, /* slices, with `batch` set; record, as the first slice's; lines, count */
    CHANGE_UPDATE,       /* record after an attempt: executor, state, due_at, finished_at, attempts_used,
                            attempts, result, error and FIELDS_STATUS */
    CHANGE_END,          /* id, state, text as the error, at: ends an unfinished task that is not running */
    CHANGE_UNBLOCK,      /* id; payload, if it gathers or inherits the result of a task that is not stored;
                            source, a fresh id that all with the same gathered payload share */
    CHANGE_REOPEN,       /* record: what CHANGE_UPDATE writes except attempts, and sequence and blocked.
                            Conflicts unless the task is there, final and not succeeded */
    CHANGE_ERASE,        /* id. Conflicts unless the task is final and no blocked task needs it */
    CHANGE_RELEASE_KEY,  /* id: clears `holds_key`. Conflicts unless that is set */
    CHANGE_ADD_IDEMPOTENCY, /* idempotency. Conflicts if its key is known and has not expired */
    CHANGE_SET_METADATA,    /* name, text (NULL removes the entry) */
    CHANGE_STEP,     /* record (id and fence), step. In a shared store it conflicts unless the claim stands */
    CHANGE_SIGNAL,   /* id, step. Conflicts if the task is final, has that signal or has no room for it. A
                        shared store gives WRITE_QUEUE_FULL while an open transaction has sent the same */
    CHANGE_SCHEDULE, /* schedule. In a shared store it conflicts unless `replaces` is the stored version */
};

/* Everything it points to is borrowed, and must not change until the write is done. */
struct change {
    enum change_kind kind;
    enum task_state state;
    uint64_t id;
    union {
        const struct record *record;
        const struct idempotency *idempotency;
        const struct stored_schedule *schedule;
        const char *name;
        GBytes *payload;
    };
    union {
        const struct span *lines;
        const struct step *step;
        const char *text;
    };
    union {
        size_t count;
        int64_t at;
        uint64_t source;
    };
    union {
        const GArray *slices;
        const GArray *ids; /* uint64_t: in a shared store, all the tasks that a CHANGE_UNBLOCK is for */
    };
};

enum write_result {
    WRITE_DONE,
    WRITE_TOO_LARGE,    /* it inserts more than even an empty store has room for */
    WRITE_FULL_OF_KEYS, /* it inserts, and idempotency keys take most of a store that is at its size limit */

    WRITE_CONFLICT,
    WRITE_DUPLICATE,  /* a shared store has an unfinished task with the same unique value: `twin` */
    WRITE_FULL,       /* it inserts, and the store is at its size limit */
    WRITE_TOO_MANY,   /* it inserts, and a shared store is at `limits.pending` */
    WRITE_QUEUE_FULL, /* the shared queue is at its capacity */
    WRITE_FAILED,     /* certainly not stored, even after a crash */
    WRITE_UNSETTLED,  /* may or may not be stored */
    WRITE_PARTIAL,    /* see `commit` in backend.h; `done` never gets it */
};

/* How a shared queue judges a submission. */
struct queue_bound {
    int capacity;
    bool evicts;
    const char *heir; /* the type that takes over an evicted task, or NULL */
    const char *heir_executor;
};

#define WRITE_CHANGES 4

/* Changes that are stored together or not at all. Only the first of them may be one that can conflict,
 * or a CHANGE_REOPEN behind a CHANGE_SCHEDULE. */
struct store_write {
    void (*done)(struct store_write *, enum write_result);
    /* Tried again, in order, until it is done or conflicts. Only a batch is refused for room. */
    bool must_persist;
    bool awaited;        /* it must persist, and a client or a task is waiting for it */
    bool check_capacity; /* one task that could run at once, so a shared queue's capacity applies */
    bool unhurried;  /* nobody needs it yet, so it waits a moment to share the flush of one that is needed */
    bool deferrable; /* one of very many, and later writes may overtake it */
    bool wakes;      /* out, in a private store: its task is suspended and has its signal, so it is due */
    bool evicted;    /* out: a shared queue discarded its oldest task to make room */
    /* uint64_t, or NULL: a private store conflicts unless it has these tasks and batches. */
    const GArray *needs;
    const struct queue_bound *bound; /* with `check_capacity`; NULL if there is none */
    uint64_t twin;                   /* out, with WRITE_DUPLICATE */
    unsigned count;
    struct change changes[WRITE_CHANGES];
    struct store_write *next; /* from here on, the store's */
    size_t progress;
    enum write_result result;
};

/* `done` is called on the loop, never from inside this call. A turn's writes wake the writer once. */
void store_write(struct store *store, struct store_write *write);

struct store_status {
    const char *kind;    /* "sqlite" or "postgresql" */
    const char *problem; /* why it cannot be written, or NULL; valid until the loop's next turn */
    const char *outage;  /* its server does not answer, which the writer may not know yet; or NULL */
    int64_t size_bytes;
    uint64_t finished; /* records kept */
    uint64_t commits;
};

/* Loop thread; does not block. While there is a problem the store keeps probing, and recovers by itself. */
void store_read_status(struct store *store, struct store_status *status);
/* `changed` is called on the loop whenever a problem starts or ends. */
void store_watch(struct store *store, void (*changed)(void));

/* A read fails with ERROR_NOT_FOUND or ERROR_UNAVAILABLE. */
struct record *store_get(struct store *store, uint64_t id, enum record_parts parts, GError **error);
/* A private store counts only final states. */
bool store_get_batch(struct store *store, uint64_t id, struct batch_record *batch, GError **error);
/* NULL without an error if the task has no such signal. */
GBytes *store_get_signal(struct store *store, uint64_t id, const char *name, GError **error);
/* Fills in the id and fingerprint for `idempotency->key`. */
bool store_get_idempotency(struct store *store, struct idempotency *idempotency, GError **error);
/* All metadata, as owned text by name. */
GHashTable *store_get_metadata(struct store *store, GError **error);
/*
 * struct stored_schedule: those that have changed since `*revision`, which moves on. For 0, or if `*whole`
 * comes back set, it gives all that there are. A private store always does.
 */
GPtrArray *store_get_schedules(struct store *store, uint64_t *revision, bool *whole, GError **error);
/* Those of `ids` that it has, in that order, without heavy parts. */
GPtrArray *store_get_many(struct store *store, const uint64_t *ids, size_t count, GError **error);
/*
 * An entry for each of `ids` (uint64_t), from the first on, until their results make up about `bytes`. It has
 * at least the id, state, result and error, or is NULL if there is no such task.
 */
GPtrArray *store_get_results(struct store *store, const GArray *ids, size_t bytes, GError **error);

/* A private store's whole records for as many of `ids`, from the first on, as make up about `bytes`. */
GPtrArray *store_get_ahead(struct store *store, const uint64_t *ids, size_t count, size_t bytes,
                           GError **error);

/* A type's unfinished tasks of one group. */
struct group_count {
    const char *type;
    int64_t waiting;
    int64_t running;
    char name[];
};

/* What a start needs. `task` borrows its argument, and a shared store never calls it. */
struct store_recovery {
    void (*task)(const struct record *record); /* each unfinished task, by sequence, without heavy parts */
    unsigned node;                             /* out: for id_start */
    uint64_t last_id;                          /* out, before `task`: no id or sequence stored is larger */
};

bool store_recover(struct store *store, struct store_recovery *recovery, GError **error);
