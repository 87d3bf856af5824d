/*
 * Finds the tasks that match a filter, newest first: in the table, in slices that do not hold up the loop,
 * and then in the store, in steps on threads of their own. A task that ends in between is in the store's
 * answer, so none is missed.
 */
#pragma once

#include "base/loop.h"
#include "store/scan.h"
#include "task/core/request.h"
#include "task/core/task.h"

/* Embed it, zeroed, and set the first group. */
struct search {
    /* Once for each task, on the loop. `task` is NULL unless it is memory-only. */
    void (*found)(struct search *, const struct hit *, struct task *task);
    void (*ended)(struct search *);
    int64_t deadline_us;
    size_t wanted;       /* each source stops after this many */
    struct tally *tally; /* NULL, or the store may add its totals to it in place of calling `found` */
    size_t failures_max;

    /* For `ended`, which takes over the error. */
    GError *error;
    uint64_t floor; /* there may be more with smaller ids; 0 if all have been found */
    bool timed_out;

    /* search.c's. */
    struct scan scan;
    bool store_finds_unfinished;
    bool in_finished; /* which part of the table is being searched */
    uint64_t position;
    size_t found_in_source;
    unsigned visits_left;
    /* uint64_t, newest first: the durable and the memory-only tasks found unfinished in the table. */
    GArray *counted;
    GArray *unfinished_in_memory;
    GArray *unverified; /* uint64_t: running ones, whose stored records must be compared */
    struct message proceed;
    struct async_work async;
};

/* A search that starts now, and is not over by then, gives what it has. */
int64_t search_deadline_us(void);
/* The filter as it holds for this caller, narrowed. */
struct task_filter filter_for_caller(const struct task_filter *filter, const struct task_request *request);
/* Takes a narrowed filter. It may be started again from `ended`. */
void search_start(struct search *search, const struct task_filter *filter);
/* engine_async_work_start for the other reads of a search, which must not delay those of tasks. */
void search_work_start(struct async_work *async);
