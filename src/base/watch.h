/* Says "look again" once files have changed and all is quiet. Loop thread; idle, it costs nothing. */
#pragma once

#include "base/base.h"

struct watch;

/* Files "of interest" are those that are followed, and those with one of the suffixes in a followed folder.
 */
enum watch_pace {
    WATCH_PATIENT, /* for files that belong together: waits until none of interest changes or is being written
                    */
    WATCH_EAGER,   /* for files that stand alone: tells soon after the first change, whatever follows */
};

/* `suffixes` is a constant list that ends with NULL. Never NULL: what the system refuses is logged. */
struct watch *watch_new(const char *const *suffixes, enum watch_pace pace, void (*changed)(void));
void watch_free(struct watch *watch);

/* Whether a file of interest with this base name awaits its writer's close. `changed` follows the end. */
bool watch_is_being_written(struct watch *watch, const char *name);

/*
 * Replaces the files and folders (char *) to follow. They need not exist, and may lie behind symbolic links,
 * so call it again at each `changed`. Following a new folder counts as a change: it may be newer than your
 * look.
 */
void watch_follow(struct watch *watch, const GPtrArray *paths);
