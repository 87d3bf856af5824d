/* Writes, sorted into the arguments of taskd.write. */
#pragma once

#include "store/postgres/postgres.h"

struct group {
    struct postgres *postgres;
    GPtrArray *writes; /* a write's number is its index */
    bool exclusive;    /* it needs the cluster's lock to itself */
    size_t rows;
    struct backlog growth;
    struct pack outcomes;
    struct pack steps;
    struct pack records;
};

void group_begin(struct group *group, struct postgres *postgres);
void group_add(struct group *group, struct store_write *write);
size_t group_size(const struct group *group);
/* Appends the arguments from `outcomes` on. */
void group_pack(struct group *group, struct pack *arguments);

/* The change that inserts a batch, or NULL. */
const struct change *write_batch(const struct store_write *write);
struct backlog growth_with(struct backlog growth, const struct store_write *write);
/* Packs a batch's parts from `line` on: one, and more while they take under `bytes`. Returns the next line.
 */
size_t pack_parts(struct pack *pack, const struct database *database, int write, const struct change *batch,
                  size_t line, size_t bytes);
