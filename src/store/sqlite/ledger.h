/*
 * What the writer derives from the tasks, so that nothing ever has to scan them: which are unfinished (for
 * recovery), which have finished, how and when (for listings and retention), each batch's counts, and totals.
 * Changes gather in memory and reach the database with `ledger_flush`, within the same transaction.
 */
#pragma once

#include "model/record.h"
#include "store/sqlite/db.h"

/* Every finished task is on one shelf. */
enum shelf {
    SHELF_SUCCEEDED,
    SHELF_FAILED, /* every other final state */
    SHELF_HELD,   /* its time has come, but a blocked task needs it */
    SHELF_COUNT
};

struct totals {
    uint64_t last_id;
    int64_t shelved[SHELF_COUNT];
    int64_t batches;
};

#define HELD_SECOND 0

/* A row of `finished`: tasks of one span that ended alike within one second. */
struct bundle {
    const char *type;
    const char *executor;
    const char *owner;
    enum task_state state;
    uint64_t span;
    int64_t second; /* by when they had finished, or HELD_SECOND */
    uint64_t bits;
};

/* The parameters for BUNDLE_KIND. A primary key cannot be NULL. */
#define BUNDLE_KIND "type = ?1 AND executor = ?2 AND owner = ?3 AND state = ?4"
#define KIND_OF(it) \
    TEXT((it)->type), TEXT((it)->executor), TEXT((it)->owner ? (it)->owner : ""), NUMBER((it)->state)

struct open_span {
    uint64_t span;
    uint64_t bits;
    bool known;
    bool changed;
};

struct batch_tally {
    uint64_t id;
    int64_t finished_at;
    int32_t states[STATE_COUNT];
};

#define LEDGER_SPANS 64
#define LEDGER_GATHERED 16

struct ledger {
    struct db *db;
    struct totals totals;
    /* The earliest instant at which something of each sort ended or expires, or INT64_MAX. May be too early.
     */
    int64_t oldest_finish[SHELF_HELD];
    int64_t oldest_batch;
    int64_t first_expiry;

    struct totals stored_totals;
    struct open_span spans[LEDGER_SPANS];
    struct bundle bundles[LEDGER_GATHERED];
    unsigned bundle_count;
    struct batch_tally tallies[LEDGER_GATHERED];
    unsigned tally_count;
};

/* At the start, and after a transaction that was rolled back. */
void ledger_load(struct ledger *ledger, struct db *db);
void ledger_flush(struct ledger *ledger);

bool ledger_is_unfinished(struct ledger *ledger, uint64_t id);
/* A new task with the id `id`, and otherwise like `record`. */
void ledger_add(struct ledger *ledger, uint64_t id, const struct record *record);
void ledger_finish(struct ledger *ledger, const struct record *record);
/* These two take the final record as it is stored. */
void ledger_reopen(struct ledger *ledger, const struct record *record);
void ledger_erase(struct ledger *ledger, const struct record *record);

/* The bundle that has been longest on a shelf other than SHELF_HELD. Flush first. */
bool ledger_oldest(struct ledger *ledger, enum shelf shelf, struct bundle *bundle);
/* Deletes the tasks that `bits` picks from a stored bundle, or shelves those that are needed as held. */
void ledger_prune(struct ledger *ledger, const struct bundle *bundle, uint64_t bits);

/* `count` more blocked tasks need these tasks and batches. It is negative when they no longer do. */
void ledger_hold(struct ledger *ledger, const GArray *ids, int64_t count);
bool ledger_is_held(struct ledger *ledger, uint64_t id);
