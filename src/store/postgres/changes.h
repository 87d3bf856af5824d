/* Writes, sorted into the arguments of taskd.write. */
#pragma once

#include "store/postgres/postgres.h"

/* In unfinished tasks, and in what they take of `max-size`. */
struct backlog {
    int64_t tasks;
    int64_t bytes;
};

struct group {
    struct postgres *postgres;
    GPtrArray *writes; /* a write's number is its index */
    bool entangled;
    struct backlog growth;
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

struct backlog growth_with(struct backlog growth, const struct store_write *write);
