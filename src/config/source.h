/* Sources of flat properties, and the state of the one reading that fills them. */
#pragma once

#include "config/load.h"

/* Far above real use. They bound the time and memory that any input can take. */
enum {
    MOST_FILE_BYTES = 4 << 20,
    MOST_KEY_BYTES = 1024,
    MOST_NESTING = 64, /* of YAML, placeholders, imports and profile expressions */
    MOST_SOURCES = 1000,
    MOST_NAMES = 10000, /* of executors, of types, ... */
    MOST_MESSAGES = 100,
    MOST_STEPS = 500000,   /* YAML nodes read or repeated by an alias, properties, placeholders */
    MOST_BYTES = 64 << 20, /* files, keys and values, with aliases and placeholders expanded */
};

struct reading {
    struct config *config;
    size_t steps;
    size_t bytes;
    bool exhausted;
};

/* With nothing read yet. */
struct config *config_new(void);

/* `origin` and `key` may be NULL. */
void report_error(struct reading *reading, const char *origin, const char *key, const char *format, ...)
    G_GNUC_PRINTF(4, 5);
void report_warning(struct reading *reading, const char *origin, const char *key, const char *format, ...)
    G_GNUC_PRINTF(4, 5);
/* Counts one step and `bytes` against the limits. Past them it reports that, once, and is false. */
bool reading_spend(struct reading *reading, const char *origin, size_t bytes);

/* The configuration owns the new source, but does not list it in `sources` yet. */
struct config_source *source_new(struct reading *reading, enum source_kind kind, const char *name);
void source_free(struct config_source *source);
/* Replaces a property with the very same key. NULL after an error. */
struct config_property *source_add(struct reading *reading, struct config_source *source, const char *key,
                                   const char *value, const char *origin);
/* As a placeholder finds it: in other spellings only if `key` is in lower case with dashes. */
struct config_property *source_find(const struct config_source *source, const char *key);
/* The same in the strongest of `sources` that has it. */
struct config_property *sources_find(const GPtrArray *sources, const char *key);

/* Both add to `config->sources`. */
void read_arguments(struct reading *reading, char *const *arguments);
void read_environment(struct reading *reading, char *const *environment);

/* Both take valid UTF-8, and add one source to `documents` for each document. */
void read_yaml(struct reading *reading, const char *path, const char *text, GPtrArray *documents);
void read_properties(struct reading *reading, const char *path, const char *text, GPtrArray *documents);
