/*
 * Space set aside on the state folder's disk. Even deleting needs room in SQLite, so when the disk fills,
 * this is given up to store the outcomes of running tasks and to go on pruning.
 */
#pragma once

#include "base/base.h"

struct ballast {
    char *folder;
    char *path;
    int64_t bytes; /* less on a small disk */
};

/* Drops a ballast left from before if the disk is full, so that the store can be opened. */
void ballast_init(struct ballast *ballast, const char *state_dir);
void ballast_clear(struct ballast *ballast);
/* Does nothing unless the disk has room to spare. */
void ballast_take(const struct ballast *ballast);
void ballast_drop(const struct ballast *ballast);
/* Whether the disk, together with `reusable_bytes`, has clearly more room than dropping the ballast gave. */
bool ballast_has_room(const struct ballast *ballast, int64_t reusable_bytes);
