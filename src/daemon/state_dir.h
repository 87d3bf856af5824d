/* The state folder: private, and one daemon's at a time. */
#pragma once

#include "base/base.h"

/* Creates the folder if need be, and holds its lock until the process ends. */
bool state_dir_claim(const char *path, GError **error);

/* daemon.json: how commands find the running daemon, whatever its configuration says by now. */
typedef struct {
    char *url;
    char *token; /* NULL for a user who may not read it */
    double pid;
} daemon_record;

/*
 * Writes it to the state folder and to $RUNTIME_DIRECTORY, there also without the token for other users. A
 * failure is only logged.
 */
void daemon_record_write(const char *state_dir, const char *url, const char *token);
void daemon_record_remove(void);

/* Fails with G_FILE_ERROR_NOENT if there is none, or if its daemon has died. */
daemon_record *daemon_record_read(const char *folder, GError **error);
void daemon_record_free(daemon_record *record);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(daemon_record, daemon_record_free)
