/* What callers ask of the task layer, and how they are answered. */
#pragma once

#include "model/submission.h"

/* Borrowed for the length of the callback. Either `error` is set or the fields that the call names. */
struct answer {
    const GError *error;
    const struct record *record;
    const struct batch_record *batch;
    const GPtrArray *records;
    uint64_t next; /* the cursor, as a filter's `before`; 0 at the end */
    uint64_t count;
    const char *stopped; /* why a change by filter ended after `count` tasks, with some left */
    uint64_t pruned; /* in place of `record` or `batch`: a repeated submission's id, whose record is gone */
};

/* Embed it, zeroed. `answered` is called exactly once, possibly before the call that took it returns. */
struct inquiry {
    void (*answered)(struct inquiry *, const struct answer *);
    const char *owner;       /* the caller's token, interned, or NULL */
    bool own_only;           /* other owners' tasks and batches do not exist for it */
    int64_t wait_ms;         /* answer when the task or batch is final, or after this long */
    enum record_parts parts; /* the answer has at least these */

    struct waiter *waiter; /* the task layer's */
};

/* Ends the wait, because the caller has gone. The answer still comes. */
void inquiry_hurry(struct inquiry *inquiry);

/* record. Nothing in a submission need outlive the call. */
void tasks_submit(const struct submission *submission, struct inquiry *inquiry);
void tasks_get(uint64_t id, struct inquiry *inquiry);
void tasks_cancel(uint64_t id, struct inquiry *inquiry);
void tasks_retry(uint64_t id, struct inquiry *inquiry);
/* nothing */
void tasks_erase(uint64_t id, struct inquiry *inquiry);
/* records, next */
void tasks_list(const struct task_filter *filter, size_t limit, struct inquiry *inquiry);
/* count, stopped */
void tasks_cancel_all(const struct task_filter *filter, struct inquiry *inquiry);
void tasks_retry_all(const struct task_filter *filter, struct inquiry *inquiry);
/* batch */
void batches_submit(const struct submission *submission, struct inquiry *inquiry);
void batches_get(uint64_t id, struct inquiry *inquiry);

/* For the task layer. */
void inquiry_answer(struct inquiry *inquiry, const struct answer *answer);
/* Takes over the error. */
void inquiry_fail(struct inquiry *inquiry, GError *error);
bool inquiry_may_see(const struct inquiry *inquiry, const char *owner);
bool answer_is_final(const struct answer *answer);
