/*
 * A submission on its way in: checked (submit.c), matched against earlier ones (idempotency.c), then judged
 * by its executor, flushed and answered (admission.c). Only after the flush can its tasks start or be seen.
 */
#pragma once

#include "task/inquiry.h"
#include "task/pools.h"
#include "task/state.h"

struct admission {
    struct inquiry *inquiry;
    struct record *record; /* for a batch, the pattern */
    GBytes *body;          /* a batch's */
    GArray *lines;         /* struct span; NULL unless it is a batch */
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
void admission_refuse(struct admission *admission, GError *error);
void admission_free(struct admission *admission);

/* Once the id is known: adds the key to the write, or remembers it in memory when `accepted` is called. */
void idempotency_prepare(struct admission *admission, uint64_t id);
void idempotency_accepted(struct admission *admission);
/* Lets the next submission with that key go on. */
void idempotency_release(struct repeat_guard *guard);
