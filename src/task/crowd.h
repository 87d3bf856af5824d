/* Those who wait for each task or batch, in order of arrival. */
#pragma once

#include "base/base.h"

void crowd_join(uint64_t id, GList *link);
void crowd_leave(uint64_t id, GList *link);
/* NULL if nobody waits for it. It lasts until the last one leaves. */
const GQueue *crowd_of(uint64_t id);
/* Every uint64_t that has a crowd. */
GArray *crowd_ids(void);
