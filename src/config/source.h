/* Sources of flat properties, and the state of the one reading that fills them. */
#pragma once

#include "base/base.h"
#include "config/load.h"

/* Far above real use. They bound the time and memory that any input can take. */
enum {
    FILE_BYTES_MAX = 4 << 20,
    CONFIG_KEY_MAX = 1024,
    NESTING_MAX = 64, /* of YAML, placeholders, imports and profile expressions */
    SOURCES_MAX = 1000,
    NAMES_MAX = 10000, /* of executors, of types, ... */
    MESSAGES_MAX = 100,
    STEPS_MAX = 500000,         /* YAML nodes read or repeated by an alias, properties, placeholders */
    TOTAL_BYTES_MAX = 64 << 20, /* files, keys and values, with aliases and placeholders expanded */
};

struct reading {
    struct config *config;
    size_t steps;
    size_t bytes;
    bool exhausted;
};

/* With nothing read yet. */
struct config *config_new(void);

/* Adds a line to the errors or the warnings. `origin` and `key` may be NULL. */
void report_problem(struct reading *reading, bool is_error, const char *origin, const char *key,
                    const char *format, ...) G_GNUC_PRINTF(5, 6);
#define report_error(reading, ...) report_problem(reading, true, __VA_ARGS__)
#define report_warning(reading, ...) report_problem(reading, false, __VA_ARGS__)
#define refuse_property(reading, property, ...) \
    report_error(reading, (property)->origin, (property)->key, __VA_ARGS__)
#define warn_of_property(reading, property, ...) \
    report_warning(reading, (property)->origin, (property)->key, __VA_ARGS__)

/* Counts one step and `bytes` against the limits. Past them it reports that, once, and is false. */
bool reading_count(struct reading *reading, const char *origin, size_t bytes);

/* The configuration owns the new source, but does not list it in `sources` yet. */
struct config_source *source_new(struct reading *reading, enum source_kind kind, const char *name);
void source_free(struct config_source *source);
/* Replaces a property with the very same key. NULL after an error. */
struct config_property *source_add(struct reading *reading, struct config_source *source, const char *key,
                                   const char *value, const char *origin);

/* Both add to `config->sources`. */
void read_arguments(struct reading *reading, char *const *arguments);
void read_environment(struct reading *reading, char *const *environment);

/* Both take valid UTF-8, and add one source to `documents` for each document. */
void read_yaml(struct reading *reading, const char *path, const char *text, GPtrArray *documents);
void read_properties(struct reading *reading, const char *path, const char *text, GPtrArray *documents);

/* Fills `config->profiles` from the active sources. Returns those, or the default ones if there are none. */
GPtrArray *profiles_choose(struct reading *reading);
/* With `profiles` NULL, as they are not chosen yet, only a document without a condition is active. */
bool profiles_activate(struct reading *reading, const struct config_source *document,
                       const GPtrArray *profiles);
/* Refuses the old selector, and a choice of profiles in a document that is read only once they are chosen. */
void profiles_check_document(struct reading *reading, const struct config_source *document, bool comes_late);

/* Adds the active documents to `config->sources`, below the arguments and the environment. */
void read_files(struct reading *reading);

/* Keys and Spring's relaxed spelling of them. */

/* "a.b[0][c.d]" gives "a", "b", "[0]" and "c.d": only an index keeps its brackets. */
GStrv key_split(const char *key);
/* The reverse, for the first `count` elements. */
char *key_join(char *const *elements, unsigned count);
bool key_is_index(const char *element);

/* Lower case, without `-` and `_`: what all spellings of a word have in common. */
char *word_relax(const char *word);

/* For a GPtrArray of char *. `texts_add_once` takes `text`. */
int compare_texts(const void *a, const void *b);
bool texts_contain(const GPtrArray *texts, const char *text);
void texts_add_once(GPtrArray *texts, char *text);

/* ${key} and ${key:default}, resolved against the sources that are active so far. */

enum resolve_as {
    RESOLVE_PLAIN,
    RESOLVE_SECRET,
    RESOLVE_COMMAND, /* a secret in which a shell's own ${...} is refused */
};

/* NULL after an error. Marks every property that it reads as secret or as harmless. */
char *resolve_property(struct reading *reading, struct config_property *property, enum resolve_as mode);

/* Adds the items between commas, trimmed, to `items`. Stops once those are more than NAMES_MAX. */
void split_list(const char *text, GPtrArray *items);

/*
 * The resolved items of the list `key` in `source`, written with commas or with indexes; NULL if it has no
 * such key. `*first` is set to where the list starts.
 */
GPtrArray *resolve_list(struct reading *reading, const struct config_source *source, const char *key,
                        const struct config_property **first);
/* The same from the strongest active source that has the key. */
GPtrArray *resolve_strongest_list(struct reading *reading, const char *key,
                                  const struct config_property **first);
