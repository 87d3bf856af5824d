/* The plugins in the watched folders, and the handlers that they offer. For the loop's thread. */
#pragma once

#include "config/settings.h"

struct registry_hooks {
    /* Once every shared library present at the start has loaded or failed, and whenever the handlers change.
     */
    void (*changed)(void);
    /* Puts the programs' declarations in force, and returns the settings with them; or NULL. */
    const struct settings *(*declare)(GPtrArray *declarations, GError **error);
};

/* Starts loading. The caller has made the state folder and holds its lock. `url` is borrowed, or NULL. */
bool plugins_start(const struct settings *settings, const char *url, const struct registry_hooks *hooks,
                   GError **error);
void plugins_configure(const struct settings *settings);
/* Runs the stop hooks and ends the hosts. Blocks for a bounded time, even if a call is still running. */
void plugins_stop(void);

/* Embed it, and set `done`, which gets the verdict exactly once. */
struct plugin_reload {
    void (*done)(struct plugin_reload *, const GError *);
    GQueue *queue;
};

/* Replaces a plugin with a new start of what its file or command is now, even if nothing seems changed. */
void plugins_reload(const char *name, struct plugin_reload *reload);
/* Ends the wait with an error. The replacement goes on. */
void plugins_abandon_reload(struct plugin_reload *reload);

bool plugins_offer(const char *handler);
/* Whether a program that is starting may be about to offer it. */
bool plugins_expect(const char *handler);
/* The name of a program that is starting for the first time, so that its handlers are unknown; or NULL. */
const char *plugins_find_unheard(void);
/* Interned names, sorted; the caller frees the array. */
GPtrArray *plugins_handlers(void);

struct plugin_status {
    const char *name;
    const char *path;
    bool loaded;       /* some version serves */
    bool starting;     /* a program, whose first start has no verdict yet */
    const char *error; /* why the file as it is now does not, or NULL */
    const char *hash;  /* of the version that serves, or NULL */
    const char *const *handlers;
    enum isolation isolation;
    int64_t loaded_at;
    unsigned hosts;
    uint64_t host_restarts;
};

void plugins_each(void (*visit)(const struct plugin_status *, void *context), void *context);
