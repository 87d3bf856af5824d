#include "api/api.h"

#include "api/handlers.h"
#include "api/options.h"

/* clang-format off */
#define BY_ID(start, ...) .data = &(const struct id_operation){start, .render = __VA_ARGS__}
#define BY_FILTER(start, ...) .data = &(const struct filter_operation){start, .render = __VA_ARGS__}
/* clang-format on */

static const struct route routes[] = {
    {"POST", "/tasks", FOR_SUBMITTERS, api_submit_task, "Submit a task; the body is its payload",
     submit_options, BODY_PAYLOAD, "200 202 422 429", .schema = "SubmittedTask", .headers = submit_headers,
     .unlogged = true},
    {"GET", "/tasks", FOR_FOLLOWERS, api_list_tasks, "List tasks, newest first", list_options,
     .statuses = "200 429", .schema = "Page"},
    {"GET", "/tasks/count", FOR_FOLLOWERS, api_by_filter, "Count the tasks that match", list_options,
     .statuses = "200 429", .schema = "Count", BY_FILTER(tasks_count, render_count)},
    {"GET", "/tasks/dependents", FOR_APPS, api_by_filter,
     "Count what a retry of all that match would revive with `cascade`", filter_options,
     .statuses = "200 429", .schema = "Count", BY_FILTER(tasks_count_all_dependents, render_count)},
    {"GET", "/failures", FOR_FOLLOWERS, api_list_failures,
     "Failed and timed-out tasks by cause, the largest first", failure_options, .statuses = "200 429",
     .schema = "Failures"},
    {"GET", "/tasks/{id}", FOR_FOLLOWERS, api_by_id, "A task's record", wait_options, .statuses = "200 429",
     .schema = "Task", BY_ID(tasks_get, render_record, PART_SHORT_RESULT)},
    {"DELETE", "/tasks/{id}", FOR_ADMINS, api_by_id, "Erase a final task", .statuses = "204 409",
     BY_ID(tasks_erase, render_nothing)},
    {"GET", "/tasks/{id}/result", FOR_SUBMITTERS, api_by_id, "The result of a task that has succeeded",
     wait_options, .statuses = "200 409 429", .media = MEDIA_BYTES,
     BY_ID(tasks_get, render_result, PART_RESULT)},
    {"GET", "/tasks/{id}/payload", FOR_SUBMITTERS, api_by_id, "A task's payload", .statuses = "200 429",
     .media = MEDIA_BYTES, BY_ID(tasks_get, render_payload, PART_PAYLOAD)},
    {"GET", "/tasks/{id}/dependents", FOR_APPS, api_by_id,
     "Count what a retry of it would revive with `cascade`", .statuses = "200 429", .schema = "Count",
     BY_ID(tasks_count_dependents, render_count)},
    {"GET", "/tasks/{id}/log", FOR_SUBMITTERS, api_by_id, "The logs of a task's attempts, oldest first",
     log_options, .statuses = "200 429", .media = MEDIA_BYTES, BY_ID(tasks_get, render_log, PART_LOGS)},
    {"GET", "/tasks/{id}/steps/{name}", FOR_SUBMITTERS, api_by_id, "The value of a finished step",
     .statuses = "200 429", .media = MEDIA_BYTES " " MEDIA_LINES,
     BY_ID(tasks_get, render_step, PART_STEP_VALUES)},
    {"POST", "/tasks/{id}/signals/{name}", FOR_APPS, api_signal_task,
     "Send a task a signal; the body is its value", .body = BODY_PAYLOAD, .statuses = "204 409 429"},
    {"POST", "/tasks/{id}/cancel", FOR_APPS, api_by_id, "Cancel a task", .statuses = "200 409",
     .schema = "Task", BY_ID(tasks_cancel, render_record, PART_SHORT_RESULT)},
    {"POST", "/tasks/{id}/retry", FOR_APPS, api_by_id, "Give a final, unsuccessful task fresh attempts",
     retry_options, .statuses = "200 409 429", .schema = "Task",
     BY_ID(tasks_retry, render_record, PART_SHORT_RESULT, tasks_retry_cascade)},
    {"POST", "/tasks/cancel", FOR_APPS, api_by_filter, "Cancel all tasks that match", filter_options,
     .statuses = "200", .schema = "Count", BY_FILTER(tasks_cancel_all, render_changed)},
    {"POST", "/tasks/retry", FOR_APPS, api_by_filter, "Retry all tasks that match", bulk_retry_options,
     .statuses = "200 429", .schema = "Count",
     BY_FILTER(tasks_retry_all, render_changed, tasks_retry_all_cascade)},
    {"POST", "/batches", FOR_SUBMITTERS, api_submit_batch,
     "Submit a task for each non-empty line of the body", batch_options, BODY_LINES, "200 202 422 429",
     .schema = "SubmittedBatch", .headers = submit_headers, .unlogged = true},
    {"GET", "/batches/{id}", FOR_FOLLOWERS, api_by_id, "How far a batch is", wait_options,
     .statuses = "200 429", .schema = "Batch", BY_ID(batches_get, render_batch)},
    {"GET", "/batches/{id}/results", FOR_SUBMITTERS, api_by_id,
     "A line of JSON for each task of a batch, in order, with its result or error", wait_options,
     .statuses = "200 429", .media = MEDIA_LINES, BY_ID(batches_get, render_batch_results)},
    {"GET", "/groups", FOR_READERS, api_list_groups, "Groups with unfinished tasks, most waiting first",
     group_options, .statuses = "200", .schema = "Groups"},
    {"GET", "/types", FOR_FOLLOWERS, api_list_types, "The types that can be submitted", .statuses = "200",
     .schema = "Types"},
};

static struct route_table table = {.name = "tasks", .routes = routes, .count = G_N_ELEMENTS(routes)};

const struct http_budget api_budget = {memory_reserve, memory_release};

void api_start(void)
{
    table.schemas = api_schemas();
    http_add_routes(&table);
    http_add_routes(&schedule_routes);
}
