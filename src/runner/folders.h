/* The plugins that there are now: the files in the plugin folders, and the configured commands. */
#pragma once

#include "runner/core/runner.h"

/* How the names of plugins' files end. The list ends with NULL. */
extern const char *const plugin_suffixes[];

struct found_file {
    const struct runner *runner;
    char *path;
    bool dangling; /* a link to nothing */
    struct file_identity identity;
};

struct folder_scan {
    GHashTable *files; /* interned plugin name to struct found_file; the first folder that has a name wins */
    GPtrArray *paths;  /* to watch */
    char *trouble;     /* if set, some folder could not be read and files may be missing */
};

struct folder_scan folders_scan(const struct settings *settings);
void folder_scan_clear(struct folder_scan *scan);
