/* ${key} and ${key:default}, resolved against the sources that are active so far. */
#pragma once

#include "config/source.h"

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
