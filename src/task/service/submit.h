/* Submissions that come from inside the daemon. */
#pragma once

#include "store/store.h"
#include "task/core/request.h"

void submit_child(const struct submission *submission, const struct record *parent,
                  struct task_request *request);
/* The task gets `id`, and exists only if `claim` succeeds; otherwise the error is ERROR_CONFLICT. */
void submit_tick(const struct submission *submission, uint64_t id, const struct change *claim,
                 struct task_request *request);
