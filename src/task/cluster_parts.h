/* What the cluster's files share. */
#pragma once

#include "store/shared.h"
#include "task/cluster.h"
#include "task/cluster_chore.h"

/* For the chores' threads, which may not call engine_store. */
struct store *cluster_store(void);

/* How many tasks the pool runs at once when there is work to claim. */
int claims_threads(const struct pool *pool);

/* Each part asks the database again for whatever the news may have changed. */
void claims_hear(enum news news);
void places_hear(enum news news);
void view_hear(enum news news);

/* The tasks that await a child now, as uint64_t. */
GArray *places_aside(void);
bool places_any_aside(void);
/* Tasks have been claimed. */
void report_soon(void);
/* Blocks. */
bool view_load(GError **error);

/* After `chores_stop`. */
void claims_close(void);
void places_close(void);
void report_close(void);
void view_close(void);

static inline GArray *ids_new(void)
{
    return g_array_new(FALSE, FALSE, sizeof(uint64_t));
}
