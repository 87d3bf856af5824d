/* All that the layers above call. Every function is for the loop's thread. */
#pragma once

#include "pool/pool.h"
#include "task/core/memory.h"
#include "task/core/request.h"
#include "task/core/state.h"
#include "task/query/stats.h"

/* Each group is headed by the fields of its reply. Nothing in a submission need outlive the call. */

/* record */
void tasks_submit(const struct submission *submission, struct task_request *request);
void tasks_get(uint64_t id, struct task_request *request);
void tasks_cancel(uint64_t id, struct task_request *request);
void tasks_retry(uint64_t id, struct task_request *request);
/* Also revives the tasks that were cancelled because it, or its batch, did not succeed, and so on from them.
 */
void tasks_retry_cascade(uint64_t id, struct task_request *request);
/* nothing */
void tasks_erase(uint64_t id, struct task_request *request);
void tasks_signal(uint64_t id, const char *name, GBytes *value, struct task_request *request);
/* records, next, partial. What a filter points to must last until the reply. */
void tasks_list(const struct task_filter *filter, size_t limit, struct task_request *request);
/* count, partial */
void tasks_count(const struct task_filter *filter, struct task_request *request);
/* failures, count, partial */
void tasks_count_failures(const struct task_filter *filter, size_t limit, struct task_request *request);
/* count, stopped */
void tasks_cancel_all(const struct task_filter *filter, struct task_request *request);
void tasks_retry_all(const struct task_filter *filter, struct task_request *request);
void tasks_retry_all_cascade(const struct task_filter *filter, struct task_request *request);
/* count, partial: the cancelled tasks that a retry with cascade would revive */
void tasks_count_dependents(uint64_t id, struct task_request *request);
void tasks_count_all_dependents(const struct task_filter *filter, struct task_request *request);
/* batch */
void batches_submit(const struct submission *submission, struct task_request *request);
void batches_get(uint64_t id, struct task_request *request);

struct batch_limits batches_limits(void);

/* Takes effect at once. `stored` is called, perhaps before this returns, once a restart would remember it. */
void tasks_pause(struct pool *pool, bool paused, void (*stored)(const GError *, void *context),
                 void *context);
