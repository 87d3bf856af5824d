/* A plugin's files, and taskd's private copies of them. */
#pragma once

#include <sys/stat.h>

#include "config/settings.h"

/* Enough of a file's status to tell that it has changed. */
struct file_identity {
    dev_t device;
    ino_t inode;
    off_t size;
    int64_t modified_ns;
    int64_t changed_ns;
};

struct plugin_file {
    char *copy;           /* NULL for a program that the configuration names */
    char *hash;           /* SHA-256 of the original, followed by its own libraries */
    char *library_path;   /* leads to their copies, then along its run path with $ORIGIN resolved; or NULL */
    char **own_libraries; /* the copies, each before those that it needs */
    char **command;       /* of a program */
    char **variables;     /* "NAME=value", for its environment; or NULL */
    char *folder;         /* private, for its socket */
    uint64_t touched;     /* changes with the times of the files that it watches */
    bool has_entry_point;
    bool can_unload; /* nothing can still point into its code once it has stopped */
};

struct copy_request {
    char *path;
    char *origin; /* the file that `path` is, or is a copy of */
    const char *folder;
    const struct plugin_settings *settings;
    bool for_daemon; /* the daemon itself will load it */
    /* Filled in even after an error: each path where an own library was or could be, to its file_identity. */
    GHashTable *library_sources;
};

/* All zero if there is no such file; errno then says why. */
struct file_identity file_identity_of(const char *path);
bool file_identity_equal(const struct file_identity *a, const struct file_identity *b);
/* Whether it changed so lately that a further write could leave the same times on it. */
bool file_is_fresh(const struct file_identity *identity);
/* Deletes what a folder holds. */
void folder_empty(const char *folder);
void folder_remove(const char *folder);

/* Adds a file to `library_sources`. */
struct file_identity copy_request_note_source(const struct copy_request *request, const char *path);
bool copy_write(const char *path, const char *bytes, size_t size, GError **error);
/* Where the copies of its own libraries lie. */
char *library_folder(const char *plugin_copy);
/* False if someone has deleted one of the copies. */
bool plugin_file_exists(const struct plugin_file *file);
/* Removes the copies too. */
void plugin_file_clear(struct plugin_file *file);
