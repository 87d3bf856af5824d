/* Stores a follow-up (model/follow_up.h) in the commit of its cause, and then starts it. */
#pragma once

#include "store/store.h"

struct follow_up {
    struct record *record; /* NULL if there is none */
    bool durable;
};

/* Takes over `record`, which may be NULL, and adds it to the write if it is durable. */
struct follow_up follow_up_prepare(struct record *record, struct store_write *write);
/* Once that write is done, or has failed. Both clear it, and are harmless if there is none. */
void follow_up_start(struct follow_up *follow_up);
void follow_up_drop(struct follow_up *follow_up);
/* Takes over one whose cause was refused. Nothing was promised, so a full or failing store drops it. */
void follow_up_submit(struct record *record);
