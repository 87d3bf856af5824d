/* Deciding which finished work to prune, and when. All of it runs on the writer's connection. */
#pragma once

#include "store/sqlite/task_index.h"
#include "store/store.h"

struct retention {
    struct task_index *index;
    struct store_settings settings;
    GArray *sweeps;     /* one for each category and length of time that some type is kept for */
    int64_t room_bytes; /* what the database file may take */

    int64_t file_bytes; /* as last measured */
    int64_t used_bytes;
    int64_t added_bytes; /* an estimate of what has been written since */
};

void retention_configure(struct retention *retention, const struct store_settings *settings);
void retention_clear(struct retention *retention);
void retention_measure(struct retention *retention);
/* Counts `bytes` as written. */
void retention_add(struct retention *retention, int64_t bytes);
/* Prunes until `bytes` more will fit, but nothing that `write` needs. A refusal prunes nothing at all. */
enum write_result retention_make_room(struct retention *retention, const struct store_write *write,
                                      int64_t bytes);

/* The instant from which there may be something to prune, or INT64_MAX. */
int64_t retention_due_at(const struct retention *retention);
/* Whether so much is due that a commit should include some pruning. */
bool retention_is_urgent(const struct retention *retention);
/* Prunes for about a millisecond, or until `at_least` rows have gone. Inside a transaction. */
void retention_step(struct retention *retention, int64_t at_least);
