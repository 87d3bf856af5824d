/* A caller's request to the task layer, and its reply. */
#pragma once

#include "model/filter.h"
#include "model/submission.h"

/* Borrowed for the length of the callback. Either `error` is set or the fields that the call names. */
struct task_reply {
    const GError *error;
    const struct record *record;
    const struct batch_record *batch;
    const GPtrArray *records;
    uint64_t next; /* the cursor, as a filter's `before`; 0 at the end */
    uint64_t count;
    const GPtrArray *failures; /* struct failure, the largest first */
    bool partial;              /* the search ran out of time, so more may match */
    const char *stopped;       /* why a change by filter ended after `count` tasks, with some left */
    uint64_t pruned; /* in place of `record` or `batch`: a repeated submission's id, whose record is gone */
};

/* Embed it, zeroed. `replied` is called exactly once, possibly before the call that took it returns. */
struct task_request {
    void (*replied)(struct task_request *, const struct task_reply *);
    const char *owner;       /* the caller's token, interned, or NULL */
    bool own_only;           /* other owners' tasks and batches do not exist for it */
    int64_t wait_ms;         /* answer when the task or batch is final, or after this long */
    enum record_parts parts; /* the reply has at least these */
    bool previews;           /* a listing's records have at least the start of their payloads */
    /* NULL, or the caller's own rules for a task that it retries. */
    bool (*may_retry)(struct task_request *, const struct record *, GError **);

    bool duplicate;        /* out: a submission is answered with its twin under `unique` */
    struct waiter *waiter; /* the task layer's */
};

/* Ends the wait, because the caller has gone. The reply still comes. */
void task_request_hurry(struct task_request *request);

/* For the task layer. */
void task_request_reply(struct task_request *request, const struct task_reply *reply);
/* Takes over the error. */
void task_request_fail(struct task_request *request, GError *error);
bool task_request_may_see(const struct task_request *request, const char *owner);
bool task_reply_is_final(const struct task_reply *reply);
