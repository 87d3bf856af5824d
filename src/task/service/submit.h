/* Submissions that come from inside the daemon. */
#pragma once

#include "store/store.h"
#include "task/core/request.h"

void submit_child(const struct submission *submission, const struct record *parent,
                  struct task_request *request);
/*
 * The children of the step in a CHANGE_STEP, which is stored with them. They are durable if their parent is.
 * It takes over the body, whose options have no `after` or `unique`.
 */
void submit_map(struct batch_body *body, const struct change *step, bool durable,
                struct task_request *request);
/* The task gets `id`, and exists only if `claim` succeeds; otherwise the error is ERROR_CONFLICT. */
void submit_claimed(const struct submission *submission, uint64_t id, const struct change *claim,
                    struct task_request *request);

/* tasks_retry, stored together with `claim`. The reply's `count` says whether it was. */
void retry_claimed(uint64_t id, const struct change *claim, struct task_request *request);
/* `takes_over` sees each other retry that may go ahead. If it returns true, replying is its job. */
void retry_divert(bool (*takes_over)(const struct record *record, struct task_request *request));
