/* Every setting, declared once. Parsing, checks, suggestions, `taskd check` and the manual all read this. */
#pragma once

#include "config/settings.h"

/* What a value looks like, and the C type that holds it. */
enum kind {
    KIND_INTEGER,  /* int */
    KIND_NUMBER,   /* double */
    KIND_BOOLEAN,  /* bool */
    KIND_DURATION, /* int64_t, milliseconds */
    KIND_SIZE,     /* int64_t, bytes */
    KIND_RATE,     /* struct rate_limit */
    KIND_WORD,     /* an enum, in the order of `words` */
    KIND_NAME,     /* interned text */
    KIND_TEXT,     /* char *, trimmed; empty text is "not set" */
    KIND_VERBATIM, /* char *, as it is */
    KIND_PATH,     /* as text, without "file:" */
    KIND_URL,      /* as text; shown without its password */
    KIND_LIST,     /* char ** */
    KIND_MAP,      /* GArray of struct setting */
};

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

struct key_spec {
    const char *key; /* below its group's prefix */
    enum kind kind;
    size_t offset;
    const char *fallback; /* the default, as a user would write it */
    const char *help;
    const char *computed; /* for the manual: a default that *_rules.c work out */
    int64_t min;
    int64_t max;              /* 0: whatever the type holds */
    const char *const *words; /* the values allowed; other spellings of one follow a | */
    bool secret;
    bool needs_restart;
    bool own_only;  /* a key of a type that taskd.task-defaults may not set */
    bool arguments; /* a list of a command's words, which are neither split at commas nor trimmed */
    bool variables; /* a map whose keys are the names of environment variables */
};

enum group_id {
    GROUP_EXECUTORS,
    GROUP_TYPE_DEFAULTS,
    GROUP_TYPES,
    GROUP_PLUGINS,
    GROUP_TOKENS,
    GROUP_ENDPOINTS,
    GROUP_DAEMON,
    GROUP_COUNT
};

/* The keys of one struct. In a named group there are many of those, and each struct begins with its name. */
struct group {
    const char *prefix; /* a named group's ends in ".*" */
    const char *noun;
    const struct key_spec *fields; /* ends with a NULL key */
    size_t size;                   /* of a named group's struct; 0 for the others */
    size_t offset;                 /* in `struct settings`: of the GPtrArray of those, or of the one struct */
};

extern const struct group groups[GROUP_COUNT];

/* Another key for a field. With a NULL `field`, `key` is another prefix for all of the group's. */
struct alias {
    const char *key;
    enum group_id group;
    const char *name;
    const char *field;
};

/* A key of Spring's that means nothing here, with all below it. */
struct ignored_key {
    const char *key;
    const char *warning; /* if passing over it in silence could mislead */
};

/* Each ends with a NULL key. */
extern const struct alias aliases[];
extern const struct ignored_key ignored_keys[];

const struct key_spec *group_field(const struct group *group, const char *key);
/* Such as "taskd.executors.io.core-size". `name` is "" in a group without names. */
char *group_key(const struct group *group, const char *name, const char *key);
