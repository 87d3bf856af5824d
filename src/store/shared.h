/*
 * What only a shared store does. Each call blocks, and fails with ERROR_UNAVAILABLE; any may be repeated.
 * `store_recover` has made this daemon a node.
 */
#pragma once

#include <cJSON.h>

#include "model/wait_reason.h"
#include "store/store.h"

enum notification {
    NOTIFY_WORK = 1,         /* a task may have become ready */
    NOTIFY_DUE = 2,          /* `shared_advance` may have a new time */
    NOTIFY_ENDED = 4,        /* a task has become final */
    NOTIFY_METADATA = 8,     /* some metadata has changed */
    NOTIFY_NODES = 16,       /* a node has come, gone or published */
    NOTIFY_CANCEL = 32,      /* a claimed task has been cancelled */
    NOTIFY_RECONNECTED = 64, /* listening has begun, so anything may have been missed */
    NOTIFY_SCHEDULES = 128,  /* a schedule has changed */
    NOTIFY_GATHER = 256,     /* `shared_claim_gatherers` may have tasks */
};

/* Does not block. `notify` is called on a thread of the store's. */
void shared_listen(struct store *store, void (*notify)(enum notification));
/* Stops listening, and makes the calls below fail at once, those under way too. */
void shared_interrupt(struct store *store);
/* After `shared_interrupt`. Other nodes may take this one's tasks at once. */
bool shared_leave(struct store *store, GError **error);

/* Does not block. `taskd.limits.pending`, for later writes. */
void shared_limit_pending(struct store *store, int64_t limit);
const char *shared_node_name(struct store *store);
/* Before `store_recover`. Charges an attempt to the task that brought down this folder's last daemon. */
bool shared_blame(struct store *store, uint64_t id, const char *cause, GError **error);

/* Appends an object that has `value` in this column. Nodes describe themselves in such rows. */
cJSON *json_add_row(cJSON *rows, const char *column, const char *value);

#define PROGRESS_SCALE 1e6
/* Replaces this node's rows of taskd.progress_report. On the thread that calls `shared_renew`. */
bool shared_report(struct store *store, const cJSON *rows, GError **error);

struct renewal {
    bool lapsed;     /* others may have taken this node for dead: publish and reconcile again */
    unsigned number; /* if not 0, it had been forgotten, and this is its new number for ids */
};

/* One thread at a time. `after_break` keeps this node from judging others for one lease. */
bool shared_renew(struct store *store, int64_t lease_ms, bool after_break, struct renewal *renewal,
                  GError **error);

/* One thread at a time may be in the calls from here to `shared_advance`. */

/* Replaces this node's rows of taskd.pool and taskd.offer with the members "pools" and "types". */
bool shared_publish(struct store *store, const cJSON *offers, GError **error);

struct demand {
    const char *executor;
    int room;  /* tasks that would start at once */
    int ahead; /* more that may wait here for a moment */
    bool only_awaited;
    bool takes_turns;   /* tasks that count against the queue's capacity alternate with the others */
    bool counted_first; /* and they begin */
};

struct claim {
    struct record *record; /* with its payload, logs and fence */
    struct attempt lost;   /* the latest attempt that a dead node never reported; number 0 if there is none */
    uint64_t overtaken;    /* the fence under which this node still runs the same task, or 0 */
    bool counted;          /* against the queue's capacity */
    int64_t waited_ms;     /* since it became ready */
};

/* Of these types, only children of these parents are claimed. Both are NULL unless the node is stopping. */
struct withholding {
    GPtrArray *types; /* names */
    GArray *parents;  /* uint64_t */
};

/*
 * Gives struct claim, in the order to run them; the caller takes over what they own. `only_awaited` means
 * the children that `parents` (uint64_t) await. After a failure, reconcile before claiming again.
 */
GArray *shared_claim(struct store *store, const GArray *demands, const GArray *parents,
                     const struct withholding *withholding, GError **error);
/* Does not block. The claims whose outcome is not stored yet. */
size_t shared_held(struct store *store);

/* Gives the ids (uint64_t) of this node's claims that have been cancelled. */
GArray *shared_cancelled(struct store *store, GError **error);

struct correction {
    uint64_t id;
    uint64_t fence;
    bool lost; /* otherwise it has been cancelled */
};

/* Gives struct correction: what happened to this node's claims while it was out of touch. */
GArray *shared_reconcile(struct store *store, GError **error);

/* All arrays hold uint64_t. Gives those of `rejoining` that have their permit under `concurrency` again. */
GArray *shared_trade_permits(struct store *store, const GArray *aside, const GArray *children,
                             const GArray *rejoining, GError **error);

/* Wakes the tasks that are due, and frees those of dead nodes. `again_ms` is -1 if nothing is pending. */
bool shared_advance(struct store *store, int64_t *again_ms, GError **error);

/* Those of `ids` (uint64_t) that are final tasks, finished batches, or unknown. */
GArray *shared_ended(struct store *store, const GArray *ids, GError **error);
/* Any thread. Some tasks whose payload this node should gather, as records with only `id` and `after`. */
GPtrArray *shared_claim_gatherers(struct store *store, GError **error);
/* The executor for each published type; both are interned. */
GHashTable *shared_types(struct store *store, GError **error);

struct node_status {
    char name[HOST_NAME_MAX + 16];
    bool self;
    bool alive;
    int64_t started_at;
    int64_t seen_at;
    uint64_t running;
};

/* Unfinished tasks that are alike. Names are interned. */
struct task_count {
    const char *executor;
    const char *type;
    enum task_state state;
    enum wait_cause wait;
    int64_t tasks;
    int64_t oldest_submitted_at; /* of all unfinished tasks */
    int64_t ready_since;         /* the earliest; it means nothing for tasks at a gate */
};

/* Appends struct task_count and struct node_status. */
bool shared_count(struct store *store, GArray *counts, GArray *nodes, GError **error);
/* On the same thread. Keeps counting quick, by adding up what the statements since the last call changed. */
bool shared_merge_counts(struct store *store, GError **error);

/* Any thread. As `read_groups` in task/core/queue.h. Reads every unfinished task that has a group. */
GPtrArray *shared_groups(struct store *store, const char *type, size_t limit, GError **error);

/* One short step of retention; one thread at a time. `again_ms` is -1 for never, and 0 if there is more. */
bool shared_prune(struct store *store, int64_t *again_ms, GError **error);
