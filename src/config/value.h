/* One field's value, from text and back. `member` is where the field lies in its struct. */
#pragma once

#include <cJSON.h>

#include "base/units.h"
#include "config/schema.h"
#include "config/settings.h"

/* For any kind but a map. Writes only on success. An error never quotes text that may be a secret. */
bool value_parse(struct settings *owner, const struct key_spec *field, const char *text,
                 enum bare_number bare, void *member, GError **error);
/* Takes `items`, a list of char *. */
void value_set_list(struct settings *owner, GPtrArray *items, void *member);
/* The first spelling of the one of `field->words` that `text` names, or NULL. */
char *value_choose_word(const struct key_spec *field, const char *text, int *index, GError **error);
/* The first spellings, as "a, b or c" with `quote` around each. */
char *value_list_words(const struct key_spec *field, const char *quote);

size_t value_size(const struct key_spec *field);
/* Whether the field holds its type's zero. */
bool value_is_blank(const struct key_spec *field, const void *member);
/* Both mask secrets. */
char *value_text(const struct key_spec *field, const void *member);
cJSON *value_json(const struct key_spec *field, const void *member);

/* Whether `text` is a name for an executor, type, handler, plugin or token. */
bool check_name(const char *text, GError **error);

/* Putting a `struct settings` together, before anyone else can see it. */

struct settings *settings_new(void);
/* Returns `memory`, which now lives as long as `settings`. */
void *settings_own(struct settings *settings, void *memory, GDestroyNotify destroy);
char *settings_copy_text(struct settings *settings, const char *text);
/* Makes the look-ups by name work, once the lists are complete. */
void settings_index(struct settings *settings);
