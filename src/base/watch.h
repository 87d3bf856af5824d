/* Reports that files may have changed, so that the caller reads them again. Loop thread only. */
#pragma once

#include "base/base.h"

struct watch;

/* When to report. Files of interest are those followed, and those with a suffix in a followed folder. */
enum watch_mode {
    WATCH_WHEN_QUIET, /* once none of interest changes or is being written: for a set of files */
    WATCH_AT_ONCE,    /* soon after the first change: for files that stand alone */
};

/* `suffixes` is a constant list that ends with NULL. Never NULL: what the system refuses is logged. */
struct watch *watch_new(const char *const *suffixes, enum watch_mode mode, void (*changed)(void));
void watch_free(struct watch *watch);

/* Whether a writer has yet to close a file of interest with this base name. `changed` follows the close. */
bool watch_is_being_written(struct watch *watch, const char *name);

/*
 * Replaces the files and folders (char *) to follow. They need not exist, and may lie behind symbolic links,
 * so call it again at each `changed`. A new folder counts as a change, since it may have changed unwatched.
 */
void watch_follow(struct watch *watch, const GPtrArray *paths);
