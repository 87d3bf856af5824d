/*
 * A plugin's file and its own libraries: checked without running any of them, and copied to where nobody will
 * overwrite them. Its own libraries are those that it needs, directly or not, and that lie in its folder,
 * below that, or on a run path with $ORIGIN.
 */
#pragma once

#include "base/base.h"

struct plugin_file {
    char *copy;
    char *hash;           /* SHA-256 of the original, followed by its own libraries */
    char *library_path;   /* leads to their copies, then along its run path with $ORIGIN resolved; or NULL */
    char **own_libraries; /* the copies, each before those that it needs */
    bool has_entry_point;
    bool can_unload; /* nothing can still point into its code once it has stopped */
};

struct copy_request {
    char *path;
    char *origin; /* the file that `path` is, or is a copy of */
    const char *folder;
    bool for_daemon; /* the daemon itself will load it */
    /* Filled in even after an error: each path where an own library was or could be, to its file_identity. */
    GHashTable *library_sources;
};

/* These two block. ERROR_INVALID is the file's fault and does not name it; ERROR_SYSTEM is worth another try.
 */
bool plugin_file_check(const char *path, GError **error);
bool plugin_file_copy(const struct copy_request *request, struct plugin_file *file, GError **error);

/* False if someone has deleted one of the copies. */
bool plugin_file_exists(const struct plugin_file *file);
/* Removes the copies too. */
void plugin_file_clear(struct plugin_file *file);
