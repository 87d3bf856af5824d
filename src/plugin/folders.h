/* The files that the plugin folders hold now. */
#pragma once

#include <sys/stat.h>

#include "base/base.h"

/* Enough of a file's status to tell that it has changed. */
struct file_identity {
    dev_t device;
    ino_t inode;
    off_t size;
    struct timespec modified;
    struct timespec changed;
};

struct found_file {
    char *path;
    bool dangling; /* a link to nothing */
    struct file_identity identity;
};

struct survey {
    GHashTable *files; /* interned plugin name to struct found_file; the first folder that has a name wins */
    GPtrArray *paths;  /* to watch */
    char *trouble;     /* if set, some folder could not be read and files may be missing */
};

struct survey survey_take(char *const *folders, const char *shipped);
void survey_clear(struct survey *survey);

/* All zero if there is no such file; errno then says why. */
struct file_identity file_identity_of(const char *path);
bool file_identity_equal(const struct file_identity *a, const struct file_identity *b);
/* Whether it changed so lately that a further write could leave the same times on it. */
bool file_is_fresh(const struct file_identity *identity);
/* Deletes what a folder holds. */
void folder_empty(const char *folder);
