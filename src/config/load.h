/*
 * Reading the configuration: files, environment and arguments become flat properties with origins, and those
 * become `struct settings`. A `struct config` is the outcome of one such reading. It never changes
 * afterwards, so any thread may read it while it holds a reference.
 */
#pragma once

#include "config/settings.h"

/* What stands in for a value that may not be shown. */
#define CONFIG_MASK "******"

/* A key as it was written. */
struct config_property {
    char *key;
    char *value;  /* before placeholders are resolved; may be a secret: show config_property_shown instead */
    char *origin; /* "conf/pools.yml:14:5", "environment variable X" or "argument --x" */
    bool shown;   /* read for a setting that may be shown */
    bool secret;  /* read for one that may not */
    bool empty_collection; /* YAML's [] or {} */
};

enum source_kind { SOURCE_FILE, SOURCE_ENVIRONMENT, SOURCE_ARGUMENTS, SOURCE_CODE };

/* The arguments, the environment, or one document of a file. */
struct config_source {
    char *name;            /* as Spring's /env names it, such as "commandLineArgs" */
    GPtrArray *properties; /* struct config_property, in the order written */
    enum source_kind kind;
    GHashTable *by_key;
    GHashTable *by_relaxed_key;
};

/* A setting in force. See config/value.h for how to show it. */
struct config_value {
    char *key;          /* "taskd.executors.applicationTaskExecutor.keep-alive" */
    const char *origin; /* a property's, "default" or "preset" */
    const struct key_spec *field;
    const void *member; /* in `settings` */
};

struct config {
    /* Of char *, each one line "origin: key: cause; fix". With any error, `settings` is NULL. */
    GPtrArray *errors;
    GPtrArray *warnings;
    const struct settings *settings;

    /* Of char *, absolute, also after an error. A change in one of these folders means "load again". */
    GPtrArray *folders;
    GPtrArray *files; /* of char *: those that were read and were not empty */

    GPtrArray *profiles; /* of char *: the active ones */
    GPtrArray *sources;  /* struct config_source, strongest first */
    GArray *values;      /* struct config_value */

    /* Of char *, compared with `running`; empty without it. */
    GPtrArray *changed; /* keys added, changed or removed, and now in force */
    GPtrArray *pending; /* keys that differ but need a restart: `settings` keeps their running values */
    char *removed_file; /* one that `running` was read from and is gone, while others remain; or NULL */

    /* Private. */
    const struct config *base; /* whose sources config_declare has shared */
    GHashTable *written;       /* each key that counts, as written, to its resolved value */
    GPtrArray *all_sources;    /* owns them, active or not */
};

/*
 * Never NULL; blocks on files. `arguments` (each `--config=PATH` or `--key=value`)
 * and `environment` end with NULL. `running` is the configuration in force, or NULL at the start.
 */
struct config *config_load(char *const *arguments, char *const *environment, const struct config *running);
/* A handler of a program, and the keys of a type that its code declares. */
struct declaration {
    const char *plugin;
    const char *handler; /* interned */
    GArray *keys;        /* struct setting */
    bool needs_command;  /* it lapses once the configuration has no `command` for the plugin */
};

/* Never NULL. A valid configuration with the declarations (the first of a handler wins), from the same text.
 */
struct config *config_declare(const struct config *base, const GPtrArray *declarations);
const struct config *config_ref(const struct config *config);
void config_unref(const struct config *config);

/* The errors, one a line. */
char *config_error_text(const struct config *config);

/* The value, or CONFIG_MASK unless taskd reads it, and only for settings that are no secret. */
const char *config_property_shown(const struct config_property *property);
/* The property that `key` names, in another spelling too if `key` is in lower case with dashes; or NULL. */
struct config_property *source_find(const struct config_source *source, const char *key);
/* The same in the strongest source that has it. */
struct config_property *config_find(const struct config *config, const char *key);

/* The UTF-8 text of a regular file of limited size, without a byte order mark. The error names the path. */
char *read_text_file(const char *path, GError **error);
