/* The plugins in the watched folders, and the handlers that they offer. For the loop's thread. */
#pragma once

#include "config/settings.h"

/*
 * Starts loading. `changed` is called on the loop once every file present now has loaded or failed, and again
 * whenever the handlers on offer change. The caller has made the state folder and holds its lock.
 */
bool plugins_start(const struct settings *settings, void (*changed)(void), GError **error);
void plugins_configure(const struct settings *settings);
/* Runs the stop hooks and ends the hosts. Blocks for a bounded time, even if a call is still running. */
void plugins_stop(void);

bool plugins_offer(const char *handler);
/* Interned names, sorted; the caller frees the array. */
GPtrArray *plugins_handlers(void);

struct plugin_status {
    const char *name;
    const char *path;
    bool loaded;       /* some version serves */
    const char *error; /* why the file as it is now does not, or NULL */
    const char *hash;  /* of the version that serves, or NULL */
    const char *const *handlers;
    enum isolation isolation;
    int64_t loaded_at;
    unsigned hosts;
    uint64_t host_restarts;
};

void plugins_each(void (*visit)(const struct plugin_status *, void *context), void *context);
