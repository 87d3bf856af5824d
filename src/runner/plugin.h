/* One name in the watched folders, and the registry of them all. For the loop's thread. */
#pragma once

#include "base/watch.h"
#include "runner/core/host.h"
#include "runner/folders.h"
#include "runner/registry.h"

struct plugin {
    const struct runner *runner;
    const char *name;
    char *path;
    struct file_identity identity; /* of the file when it was last read */
    GHashTable *library_sources;   /* the same for its own libraries: see struct copy_request */
    bool has_entry_point;
    bool needs_reading;
    bool copying;
    struct version *serving;
    struct version *candidate;
    bool candidate_is_old_code; /* the file is bad, so the code that serves restarts with new settings */
    char *error;
    bool error_is_unlogged;
    int64_t loaded_at;
    int64_t absent_since_us;
    int64_t retry_delay_us;
    int64_t retry_at_us;
    uint64_t earlier_restarts;
    cJSON *declared;        /* by the program that serves, or that last did */
    GQueue reloads_waiting; /* struct plugin_reload: for the next copy */
    GQueue reloads_trying;  /* for the verdict on the present one */
    bool reload_wanted;
    bool reloading; /* the present copy is tried even if it is the same */
};

struct registry {
    const struct settings *settings;
    const struct registry_hooks *hooks;
    bool declaring; /* a change of the settings now comes from a plugin, and affects none */
    GTree *plugins; /* by name */
    char *copies;
    struct watch *watch; /* NULL once stopped */
    struct timer look_again;
    int64_t look_again_at_us;
    struct message admission;
    bool announced;
    bool has_changes;
    bool had_trouble;
};

extern struct registry registry;

/* The next by name, or for NULL the first. NULL at the end. */
struct plugin *plugin_after(const struct plugin *plugin);
void registry_use_settings(const struct settings *settings);
void registry_look_again_at(int64_t at_us);

const struct plugin_settings *plugin_settings_of(const struct plugin *plugin);
struct plugin *plugin_new(const char *name, const struct found_file *file);
/* Adds the paths of its own libraries, to be watched. */
void plugin_list_libraries(const struct plugin *plugin, GPtrArray *paths);
/* Whether the file of `library` is one of those. */
bool plugin_needs(const struct plugin *plugin, const struct plugin *library);
void plugin_look_at_file(struct plugin *plugin, const struct found_file *file);
/* Returns true once nothing is left of it. */
bool plugin_look_at_absence(struct plugin *plugin);
/* Whether it has a candidate that is fit to serve. */
bool plugin_has_passed(const struct plugin *plugin);
/* Lets that candidate serve, unless another plugin has one of its handlers. */
bool plugin_admit(struct plugin *plugin);
void plugin_set_error(struct plugin *plugin, const char *cause);
void plugin_free(void *data);
