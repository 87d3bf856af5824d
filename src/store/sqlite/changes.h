/* What each kind of change does to the database, inside the writer's transaction. */
#pragma once

#include "store/sqlite/ledger.h"
#include "store/store.h"

/* Changes nothing, so a write that conflicts needs no savepoint to undo. */
bool change_conflicts(struct ledger *ledger, const struct change *change);
/* Roughly the bytes that it adds to the database. */
int64_t change_size(const struct change *change);
void change_apply(struct ledger *ledger, GByteArray *scratch, const struct change *change);
