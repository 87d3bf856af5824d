/* The files that the plugin folders hold now. */
#pragma once

#include "runner/core/runner.h"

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

struct folder_scan folders_scan(char *const *folders);
void folder_scan_clear(struct folder_scan *scan);
