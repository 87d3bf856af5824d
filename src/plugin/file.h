/* A plugin's file: checked without running any of it, and copied to where nobody will overwrite it. */
#pragma once

#include "base/base.h"

struct plugin_file {
    char *copy;
    char *hash;           /* SHA-256 of the original */
    char *library_path;   /* its run path with $ORIGIN resolved, since the copy lies elsewhere; or NULL */
    char **own_libraries; /* the files on that path that it needs */
    bool can_unload;      /* nothing can still point into its code once it has stopped */
};

/*
 * Blocks. `file` may be NULL, to check only. ERROR_INVALID is the file's fault and does not name it;
 * ERROR_SYSTEM is worth another try. `origin` is the file that `path` is, or is a copy of.
 */
bool plugin_file_copy(const char *path, const char *origin, const char *folder, struct plugin_file *file,
                      GError **error);
/* Removes the copy too. */
void plugin_file_clear(struct plugin_file *file);
