/* Which setting a key names, in any spelling, and which it may have meant. */
#pragma once

#include "config/schema.h"

/* A key of the schema: a field under one of its names, or an ignored key. */
struct pattern {
    GStrv words; /* "*" stands for a name */
    GStrv relaxed;
    const struct group *group;
    const struct key_spec *field; /* NULL if ignored */
    const char *name;             /* the one that an alias implies */
    const char *warning;
};

/* A key as someone wrote it. A variable's elements are what lies between underscores, so a word may span
 * some. */
struct written_key {
    GStrv elements;
    GStrv relaxed;
    unsigned count;
    bool variable;
};

struct match {
    const struct pattern *pattern;
    unsigned words; /* how many of the pattern's agree */
    unsigned rest;  /* the first element after those */
    char *name;     /* what stood for "*" */
    bool canonical; /* the spelling that wins among several in one source */
};

GPtrArray *patterns_new(void);

struct written_key written_key_new(const char *key, bool variable);
void written_key_clear(struct written_key *key);

/*
 * The pattern that the key names or, failing that, follows furthest. A variable does not show where a name
 * ends, so a name that `is_known` is preferred. The caller frees `name`.
 */
struct match match_key(const GPtrArray *patterns, const struct written_key *key,
                       bool (*is_known)(const struct group *group, const char *name, void *context),
                       void *context);
/* Whether the match names a setting. What is left of the key is then an index, or a key of a map. */
bool match_is_complete(const struct match *match, const struct written_key *key);

/* The key that was probably meant, or NULL. */
char *suggest_key(const GPtrArray *patterns, const struct written_key *key);
