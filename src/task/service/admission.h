/*
 * A submission is checked (submit.c), matched against earlier ones (idempotency.c), and then given to its
 * queue, judged by its executor's policy and flushed (admission.c). Only after the flush can its tasks start
 * or, but for a handler's child (early_answer.c), be seen.
 */
#pragma once

#include "task/core/admission.h"

/* Each of these takes the admission over. */
void idempotency_check(struct admission *admission, const struct submission *submission);
void idempotency_recheck(struct admission *admission);
void submit_check_parents(struct admission *admission);
void admission_judge(struct admission *admission);
void admission_refuse(struct admission *admission, GError *error);
void admission_free(struct admission *admission);

/* Whether it may be answered before its flush. If so, and once it is reserved, the second takes it over. */
bool early_answer_is_safe(const struct admission *admission);
void early_answer_give(struct admission *admission);
/* Starts the flush of those that were, since one of them may be awaited. */
void early_answers_hurry(void);

/* Whether the store has yet to be asked if it knows the key. */
bool idempotency_is_unchecked(const struct idempotency_guard *guard);
/* Once the id is known: adds the key to the write, or remembers it in memory when `accepted` is called. */
void idempotency_prepare(struct admission *admission, uint64_t id);
void idempotency_accepted(struct admission *admission);
/* Lets the next submission with that key go on. */
void idempotency_release(struct idempotency_guard *guard);
