/* Finding a task or batch, in memory or in the store, and waiting for its end. */
#pragma once

#include "task/inquiry.h"
#include "task/task.h"

#define WAIT_FOREVER INT64_MAX

enum subject { SUBJECT_TASK = 1, SUBJECT_BATCH = 2, SUBJECT_EITHER = 3 };

void lookup(uint64_t id, enum subject subject, struct inquiry *inquiry);
/* The same for a task, or else a batch, that has just been accepted. */
void lookup_accepted(const struct record *record, const struct batch_record *batch, struct inquiry *inquiry);
/* Waits for as long as the task's present attempt lasts, or for the inquiry's own time if that is longer. */
void lookup_after_attempt(uint64_t id, struct inquiry *inquiry);
/* It will not be answered. Harmless if it already was. */
void inquiry_abandon(struct inquiry *inquiry);

void inquiry_answer(struct inquiry *inquiry, const struct answer *answer);
/* Takes over the error. */
void inquiry_fail(struct inquiry *inquiry, GError *error);
bool inquiry_may_see(const struct inquiry *inquiry, const char *owner);
bool answer_is_final(const struct answer *answer);
GError *unknown_id_error(uint64_t id, enum subject subject);

/* Has its waiters look again. `record`, if not NULL, is final and has all its parts. */
void waiters_wake(uint64_t id, const struct record *record);
/* Answers everyone with things as they stand. */
void waiters_dismiss(void);
