/*
 * Pointers in order, at 8 to 16 bytes each: GTree's nodes would take five times that for a million tasks.
 * Two levels, a vector of leaves. Adding in rising order, the usual case, fills the leaves completely.
 */
#pragma once

#include "base/base.h"

/* Zero it and set `compare`, under which no two items are equal. */
struct sorted_set {
    GCompareFunc compare;
    GPtrArray *leaves;
    size_t length;
};

void sorted_set_add(struct sorted_set *set, void *item);
void sorted_set_remove(struct sorted_set *set, const void *item);
/* `probe` need only hold what `compare` reads. These give NULL if there is no such item. */
void *sorted_set_find(const struct sorted_set *set, const void *probe);
void *sorted_set_first(const struct sorted_set *set);
void *sorted_set_last_below(const struct sorted_set *set, const void *probe);
/* Visits the items below `probe`, downwards, while `visit` returns true. It must not change the set. */
void sorted_set_descend(const struct sorted_set *set, const void *probe,
                        bool (*visit)(void *item, void *context), void *context);
void sorted_set_clear(struct sorted_set *set);
