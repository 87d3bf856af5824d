/* How many tasks each group has. */
#pragma once

#include "base/base.h"

/* struct group_count, borrowed for the length of the call; or an error. */
typedef void groups_listed(const GPtrArray *groups, const GError *error, void *context);

/* Those with most waiting tasks first. `type` is interned, or NULL for all. `listed` may be called at once.
 */
void groups_list(const char *type, size_t limit, groups_listed *listed, void *context);
