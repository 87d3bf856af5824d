/* A submission on its way in, as the service and a queue share it. service/admission.h has the steps. */
#pragma once

#include "pool/pool.h"
#include "task/core/follow_up.h"
#include "task/core/request.h"
#include "task/core/state.h"

struct admission {
    struct task_request *request;
    struct record *record;    /* for a batch, the query's options and the whole body */
    struct batch_body *batch; /* NULL for a single task */
    GArray *stored_parents;   /* uint64_t: those of its parents that are durable */
    bool durable;
    bool from_outside;       /* not from a handler or a schedule */
    bool judged;             /* by its executor's policy, if it could run at once */
    bool has_durable_parent; /* it is the child of such a task's handler */
    struct store_write write;
    struct idempotency_guard *guard;
    enum verdict verdict;
    struct follow_up follow_up; /* of the task that a policy drops */

    uint64_t twin;        /* the task that it is answered with, in place of a new one */
    struct message again; /* while it waits for a twin to be stored */

    struct queue_bound bound; /* the cluster's */

    /* The local queue's. */
    struct task *task;
    GPtrArray *members;    /* a batch's tasks */
    struct pool *reserved; /* holds room for `task` */
    struct task *victim;
    struct change *victim_end;
    bool ends_twins; /* with writes that its reply must wait for */
};

/* uint64_t: all that its tasks run after, or NULL. */
static inline const GArray *admission_parents(const struct admission *admission)
{
    return admission->batch ? admission->batch->parents : admission->record->after;
}
