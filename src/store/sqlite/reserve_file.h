/*
 * Space set aside on the state folder's disk. Even deleting needs room in SQLite, so when the disk fills,
 * this is given up to store the outcomes of running tasks and to go on pruning.
 */
#pragma once

#include "base/base.h"

struct reserve_file {
    char *folder;
    char *path;
    int64_t bytes; /* less on a small disk */
};

/* Drops a reserve left from before if the disk is full, so that the store can be opened. */
void reserve_file_init(struct reserve_file *reserve, const char *state_dir);
void reserve_file_clear(struct reserve_file *reserve);
/* Does nothing unless the disk has room to spare. */
void reserve_file_take(const struct reserve_file *reserve);
void reserve_file_drop(const struct reserve_file *reserve);
/* Whether the disk, together with `reusable_bytes`, has clearly more room than dropping the reserve gave. */
bool reserve_file_has_room(const struct reserve_file *reserve, int64_t reusable_bytes);
