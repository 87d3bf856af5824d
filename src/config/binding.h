/*
 * The properties that win, sorted under the settings that they name. It is a tree: a group has a child (a
 * section) for each name, a section has one for each field, and a map's field has one for each of its keys.
 */
#pragma once

#include "config/schema.h"
#include "config/source.h"

/* One property of a binding. A list has several. */
struct item {
    char *suffix; /* "" or what follows the key, from its first index on */
    struct config_property *property;
    bool spring_key;
    bool literal; /* has no placeholders */
};

struct binding {
    char *name;
    const struct config_property *named_at; /* NULL for what always exists */
    const struct config_source *named_in;   /* the last source to spell the name just so */

    const struct config_source *source; /* where the items come from */
    bool canonical;
    GArray *items; /* struct item */

    GPtrArray *children; /* in the order first written */
    GHashTable *by_name;
    GHashTable *by_relaxed_name; /* to NULL where several children share one */

    /* Filled in later. */
    void *target;       /* of a section: its struct */
    bool broken;        /* of a section: a value was refused, so checks across its values would mislead */
    const char *origin; /* of a field that has a value other than its default */
    bool set;           /* of a field: by a property */
};

#define first_property(binding) (g_array_index((binding)->items, struct item, 0).property)

/* Has one child for each group, in their order. */
struct binding *bind_properties(struct reading *reading);
void binding_free(struct binding *binding);

/* Finds the child of exactly that name, or adds it. */
struct binding *binding_child(struct binding *parent, const char *name);
/* NULL if there is none. */
struct binding *binding_find(const struct binding *parent, const char *name);
/* Failing that, the only child that has the name in another spelling. */
struct binding *binding_find_similar(const struct binding *parent, const char *name);
