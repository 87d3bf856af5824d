/* Changes to many tasks, as the service's files share them. */
#pragma once

#include "task/core/request.h"

#define BULK_PAGE 1000

/* The states that a retry by this filter takes. */
unsigned bulk_retry_states(const struct task_filter *filter);
/*
 * Retries these tasks (uint64_t) in their order. The reply is that of tasks_retry_all, and its `next` is not
 * 0 if an error kept some from being tried.
 */
void bulk_retry(GArray *ids, struct task_request *request);

/* control.c's. The reply to these two has only `count`. The caller has just seen that the task is its own. */
void cancel_listed(uint64_t id, struct task_request *request);
/* It takes over `record`, which is the stored one, or NULL if that has yet to be looked up. */
void retry_listed(uint64_t id, struct record *record, struct task_request *request);
bool retry_check_state(enum task_state state, GError **error);
