/* Durable steps and signals, as sql/workflows.sql takes and gives them. */
#pragma once

#include "store/postgres/link.h"
#include "store/store.h"

/* Each packs a taskd.step that belongs to the write with that number. */
void pack_checkpoint(struct pack *pack, const struct database *database, int write,
                     const struct record *record, const struct step *step);
/* For a record whose `suspended_in` is set. */
void pack_suspension(struct pack *pack, const struct database *database, int write,
                     const struct record *record);
void pack_signal(struct pack *pack, const struct database *database, int write, uint64_t id,
                 const struct step *signal);

/* From taskd.steps_of. False if the bytes are damaged. */
bool steps_from_cell(struct row row, int column, struct steps **steps);
/* For `taskd store copy`, once the record's own row is there. */
bool import_steps(struct link *link, const struct record *record, GError **error);
