/* Searching a store. Like all reads these block, and each call does a bounded amount of work. */
#pragma once

#include "model/filter.h"

struct store;

/* How much of a payload a preview shows. */
#define PREVIEW_BYTES 200

/* A search from the newest task to the oldest, a step at a time. */
struct scan {
    struct task_filter filter; /* narrowed; each step lowers `before` past the tasks that it has examined */
    size_t step;               /* how many tasks a step examines at most */
    bool with_causes;          /* only for a filter whose states are among FAILED_STATES */
    bool ended;                /* out */
    GArray *hits;              /* out: struct hit, appended newest first */
};

/* One step. A private store finds unfinished tasks only for a filter that needs their records. */
bool store_scan(struct store *store, struct scan *scan, GError **error);

/* A count from the store's own totals, for a filter that `filter_is_counted`. */
struct count_request {
    const struct task_filter *filter;
    size_t failures_max; /* the tally gets entries only for this many of the largest causes */
    /* For a private store: tasks that are in the tally as unfinished, and so must not be counted again. */
    const uint64_t *counted;
    size_t counted_length;
};

bool store_count(struct store *store, const struct count_request *request, struct tally *tally,
                 GError **error);

/* Gives each record that has no payload the first PREVIEW_BYTES + 1 bytes of it, if its task is stored. */
bool store_read_previews(struct store *store, GPtrArray *records, GError **error);

/* For back ends: neighbouring ids, such as a batch's. */
struct id_run {
    uint64_t first;
    uint64_t last;
};

/* The scan's next candidates. */
struct candidates {
    uint64_t lowest; /* inclusive; it rises once there are `max` */
    uint64_t highest;
    size_t max;
    GArray *ids; /* newest first after `candidates_trim` */
};

struct candidates candidates_for(const struct scan *scan);
void candidates_add_run(struct candidates *candidates, struct id_run run);
/* Keeps the newest `max`. */
void candidates_trim(struct candidates *candidates);
/* Moves the scan past them, and frees them. */
void candidates_finish(struct candidates *candidates, struct scan *scan);
