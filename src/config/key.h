/* Keys and Spring's relaxed spelling of them. */
#pragma once

#include "base/base.h"

/* "a.b[0][c.d]" gives "a", "b", "[0]" and "c.d": only an index keeps its brackets. */
GStrv key_split(const char *key);
/* The reverse, for the first `count` elements. */
char *key_join(char *const *elements, unsigned count);
bool key_is_index(const char *element);

/* Lower case, without `-` and `_`: what all spellings of a word have in common. */
char *word_relax(const char *word);
/* The same for a whole key. */
char *key_relax(const char *key);

/* For sorting a GPtrArray of char *. */
int compare_texts(const void *a, const void *b);
