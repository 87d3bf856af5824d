/*
 * A submission is checked (submit.c), matched against earlier ones (idempotency.c), and then given to its
 * queue, judged by its executor's policy and flushed (admission.c). Only after the flush can its tasks start
 * or be seen.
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

/* Once the id is known: adds the key to the write, or remembers it in memory when `accepted` is called. */
void idempotency_prepare(struct admission *admission, uint64_t id);
void idempotency_accepted(struct admission *admission);
/* Lets the next submission with that key go on. */
void idempotency_release(struct idempotency_guard *guard);
