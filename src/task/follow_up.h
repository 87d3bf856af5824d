/* Tasks that another task's fate causes: `then`, `on-failure` and `on-rejected`. No policy judges them. */
#pragma once

#include "store/store.h"

/* For a record that has just become final; NULL if it calls for none. */
struct record *follow_up_of_outcome(const struct record *cause, const struct type_settings *settings);
struct record *follow_up_of_rejection(const struct record *cause, const char *type);

/* If the follow-up is durable, adds it to the write that stores its cause and returns true. */
bool follow_up_join_write(const struct record *follow_up, struct store_write *write);
/* Takes it over, once that write is done. */
void follow_up_start(struct record *follow_up, bool durable);
/* Takes over one whose cause was refused. Nothing was promised, so a full or failing store drops it. */
void follow_up_submit(struct record *follow_up);
