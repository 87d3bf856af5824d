/*
 * One index for keys, unique values and groups. A label stands for such a text by its digest, so it takes 40
 * bytes however long the text is. Labels with equal digests form a line, in the order in which they joined.
 */
#pragma once

#include "base/base.h"

enum label_kind { LABEL_KEY, LABEL_UNIQUE, LABEL_GROUP };

struct label {
    uint8_t digest[15];
    uint8_t offset;          /* from the start of the task that it is a part of; otherwise 0 */
    struct label *in_bucket; /* the next first of a line; itself if it is not first */
    struct label *next;      /* a ring; NULL unless it has joined */
    struct label *previous;
};

/* Sets the digest. `type` and `owner` count by their addresses. */
void label_set(struct label *label, enum label_kind kind, const void *type, const char *owner,
               const char *text);
/* A label of its own for each owner under the same text. */
struct label label_for_owner(const struct label *label, const char *owner);

/* The first of the line with the same digest, or NULL. */
struct label *label_find(const struct label *label);
void label_join(struct label *label);
void label_join_before(struct label *label, struct label *position);
/* Returns the line's new first, if this one was first and not alone. */
struct label *label_leave(struct label *label);

static inline bool label_is_first(const struct label *label)
{
    return label->in_bucket != label;
}

/* Labels can stand aside from their line, in a ring with `anchor`, which has the same digest. */
void label_anchor_init(struct label *anchor);
void label_stand_aside(struct label *label, struct label *anchor, bool in_front);
/* Puts them back, at the front of the line or just behind its first. */
void label_bring_back(struct label *anchor, bool before_first);
