/* Writes, sorted into the arguments of taskd.write. */
#pragma once

#include "store/postgres/postgres.h"

struct group {
    struct postgres *postgres;
    GPtrArray *writes; /* a write's number is its index */
    bool entangled;
    int64_t growth; /* in unfinished tasks */
    struct pack outcomes;
    struct pack steps;
    struct pack records;
    struct pack record_writes;
};

void group_begin(struct group *group, struct postgres *postgres);
void group_add(struct group *group, struct store_write *write);
size_t group_size(const struct group *group);
/* Appends the arguments from `outcomes` on. */
void group_pack(struct group *group, struct pack *arguments);

/* How many more tasks are unfinished once it is stored. */
int64_t write_growth(const struct store_write *write);
