/* Says "look again" once files have changed and all is quiet. Loop thread; idle, it costs nothing. */
#pragma once

#include "base/base.h"

struct watch;

/*
 * Writing to a followed file, or to one whose name ends in one of `suffixes` (a constant list that ends with
 * NULL), puts `changed` off until the writer is done. Never NULL: what the system refuses is logged.
 */
struct watch *watch_new(const char *const *suffixes, void (*changed)(void));
void watch_free(struct watch *watch);

/*
 * Replaces the files and folders (char *) to follow. They need not exist, and may lie behind symbolic links,
 * so call it again at each `changed`. Following a new folder counts as a change: it may be newer than your
 * look.
 */
void watch_follow(struct watch *watch, const GPtrArray *paths);
