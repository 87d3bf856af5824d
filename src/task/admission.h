/*
 * A submission on its way in: checked (submit.c), matched against earlier ones (idempotency.c), then judged
 * by its executor (policy.c), flushed (admission.c), and started and answered (acceptance.c). Only after the
 * flush can its tasks start or be seen.
 */
#pragma once

#include "task/inquiry.h"
#include "task/pools.h"
#include "task/state.h"

#define DISCARDED_OLDEST "discarded to make room for a newer task, because its executor was full"

struct admission {
    struct inquiry *inquiry;
    struct record *record;  /* for a batch, the pattern */
    GBytes *body;           /* a batch's */
    GArray *lines;          /* struct span; NULL unless it is a batch */
    GArray *stored_parents; /* uint64_t: those of `after` that are durable */
    int64_t delay_ms;
    bool durable;
    bool from_outside; /* refused while taskd is stopping */
    bool unjudged;
    struct store_write write;
    struct repeat_guard *guard; /* idempotency.c's */

    struct task *task;
    GPtrArray *members;    /* a batch's tasks */
    struct pool *reserved; /* holds a place for `task` */
    enum verdict verdict;
    struct task *victim;
    struct change *victim_end;
    struct record *follow_up;
    bool follow_up_durable;
};

/* Each of these takes the admission over. */
void idempotency_check(struct admission *admission, const struct submission *submission);
void idempotency_recheck(struct admission *admission);
void submit_check_parents(struct admission *admission);
void admission_judge(struct admission *admission);
void admission_accept(struct admission *admission);
void admission_refuse(struct admission *admission, GError *error);
void admission_free(struct admission *admission);

/* Gives back all that judging took. */
void admission_undo(struct admission *admission);

/* These two return false if they have refused the admission, and true if it is to be flushed. */
bool policy_ask_executor(struct admission *admission);
bool policy_meet_full_shared_queue(struct admission *admission, struct pool *pool);
bool policy_bounds_shared_queue(const struct pool *pool);

/* Once the id is known: adds the key to the write, or remembers it in memory when `accepted` is called. */
void idempotency_prepare(struct admission *admission, uint64_t id);
void idempotency_accepted(struct admission *admission);
/* Lets the next submission with that key go on. */
void idempotency_release(struct repeat_guard *guard);
