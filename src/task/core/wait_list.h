/* Those who wait for each task or batch, in order of arrival. */
#pragma once

#include "model/record.h"

struct wait_list {
    uint64_t id;
    GQueue waiters;
    bool detached;
    struct record *record; /* for whoever has detached it */
};

struct wait_list *wait_list_join(uint64_t id, GList *link);
/* Frees a list that this empties, unless it is detached. */
void wait_list_leave(struct wait_list *list, GList *link);
bool wait_list_exists(uint64_t id);
/* Hands the list, or NULL, to the caller. Later waiters start a new one. */
struct wait_list *wait_list_detach(uint64_t id);
/* Every uint64_t that has a list. */
GArray *wait_list_ids(void);
