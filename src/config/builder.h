/* Putting a `struct settings` together, before anyone else can see it. */
#pragma once

#include "config/settings.h"

struct settings *settings_new(void);
/* Returns `memory`, which now lives as long as `settings`. */
void *settings_own(struct settings *settings, void *memory, GDestroyNotify destroy);
char *settings_copy_text(struct settings *settings, const char *text);
/* Makes the look-ups by name work, once the lists are complete. */
void settings_index(struct settings *settings);
