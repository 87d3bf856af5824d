/* The write-ahead log. Only the writer's connection may be given to these. */
#pragma once

#include "store/sqlite/db.h"

/* Lengths are in frames, of one page each. */
struct wal {
    struct db *db;
    int frames; /* after the last commit */
    int limit;
    int checkpoint_at;
    int long_wait_at;   /* from here a checkpoint waits longer for readers */
    bool holds_erased;  /* it may have pages of a task that has been erased, so it must be emptied soon */
    int64_t emptied_us; /* when that was last tried */
};

/* Also flushes the log, since a killed daemon may have left a commit in it that is not yet on disk. */
void wal_start(struct wal *wal, struct db *db);
void wal_set_limit(struct wal *wal, int64_t bytes);
/* Moves the log into the database once it has reached its limit, or if it holds an erased task. */
void wal_checkpoint_if_due(struct wal *wal, bool busy);
/* A checkpoint at once, giving the log's space back. */
void wal_empty(struct wal *wal);
/* After a COMMIT that failed. True if it is now certain that no crash can bring the transaction back. */
bool wal_cut_uncommitted(struct wal *wal);
