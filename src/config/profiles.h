/* Which profiles are active, and which documents they switch on. */
#pragma once

#include "config/source.h"

/* Fills `config->profiles` from the active sources. Returns those that apply: the default ones if none is
 * active. */
GPtrArray *profiles_choose(struct reading *reading);

/* With `profiles` NULL, as they are not chosen yet, only a document without a condition is active. */
bool profiles_activate(struct reading *reading, const struct config_source *document,
                       const GPtrArray *profiles);

/* Refuses the old selector, and a choice of profiles in a document that is read only once they are chosen. */
void profiles_check_document(struct reading *reading, const struct config_source *document, bool comes_late);
