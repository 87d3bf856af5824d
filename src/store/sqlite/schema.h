/* The database file: making it, recognising it and bringing it up to date. docs/store.md has the format. */
#pragma once

#include "store/sqlite/db.h"

#define PAGE_BYTES 4096

/* Step N, counting from 0, turns version N into version N + 1. NULL ends the list. */
extern const char *const schema_steps[];

char *schema_path(const char *state_dir);
/* The one connection that writes. Creates the store if there is none, and applies the steps that it lacks. */
struct db *schema_open(const char *state_dir, const char *const *steps, GError **error);
/* For a command: changes nothing, so it refuses any version but the present one. */
struct db *schema_open_read_only(const char *state_dir, GError **error);
/* The format version. Fails the connection if the file is no store. */
int64_t schema_recognise(struct db *db);

bool schema_name_is_free(const char *path, GError **error);
/* Gives a finished file its name for good, or fails if that is taken. */
bool schema_install(const char *draft, const char *path, GError **error);
