#include "api/api.h"

#include "api/handlers.h"
#include "api/options.h"
#include "api/question.h"
#include "task/service/service.h"

static const struct route routes[] = {
    {"POST", "/tasks", FOR_SUBMITTERS, api_submit_task, "Submit a task; the body is its payload",
     submit_options, BODY_PAYLOAD, "200 202 422 429", .schema = "SubmittedTask", .headers = submit_headers,
     .unlogged = true},
    {"GET", "/tasks", FOR_FOLLOWERS, api_list_tasks, "List tasks, newest first", list_options,
     .statuses = "200 429", .schema = "Page"},
    {"GET", "/tasks/count", FOR_FOLLOWERS, api_count_tasks, "Count the tasks that match", list_options,
     .statuses = "200 429", .schema = "Count"},
    {"GET", "/tasks/dependents", FOR_APPS, api_count_all_dependents,
     "Count what a retry of all that match would revive with `cascade`", filter_options,
     .statuses = "200 429", .schema = "Count"},
    {"GET", "/failures", FOR_FOLLOWERS, api_list_failures,
     "Failed and timed-out tasks by cause, the largest first", failure_options, .statuses = "200 429",
     .schema = "Failures"},
    {"GET", "/tasks/{id}", FOR_FOLLOWERS, api_get_task, "A task's record", wait_options,
     .statuses = "200 429", .schema = "Task"},
    {"DELETE", "/tasks/{id}", FOR_ADMINS, api_erase_task, "Erase a final task", .statuses = "204 409"},
    {"GET", "/tasks/{id}/result", FOR_SUBMITTERS, api_get_result, "The result of a task that has succeeded",
     wait_options, .statuses = "200 409 429", .media = MEDIA_BYTES},
    {"GET", "/tasks/{id}/payload", FOR_SUBMITTERS, api_get_payload, "A task's payload", .statuses = "200 429",
     .media = MEDIA_BYTES},
    {"GET", "/tasks/{id}/dependents", FOR_APPS, api_count_dependents,
     "Count what a retry of it would revive with `cascade`", .statuses = "200 429", .schema = "Count"},
    {"GET", "/tasks/{id}/log", FOR_SUBMITTERS, api_get_log, "The logs of a task's attempts, oldest first",
     log_options, .statuses = "200 429", .media = MEDIA_BYTES},
    {"GET", "/tasks/{id}/steps/{name}", FOR_SUBMITTERS, api_get_step, "The value of a finished step",
     .statuses = "200 429", .media = MEDIA_BYTES " " MEDIA_LINES},
    {"POST", "/tasks/{id}/signals/{name}", FOR_APPS, api_signal_task,
     "Send a task a signal; the body is its value", .body = BODY_PAYLOAD, .statuses = "204 409 429"},
    {"POST", "/tasks/{id}/cancel", FOR_APPS, api_cancel_task, "Cancel a task", .statuses = "200 409",
     .schema = "Task"},
    {"POST", "/tasks/{id}/retry", FOR_APPS, api_retry_task, "Give a final, unsuccessful task fresh attempts",
     retry_options, .statuses = "200 409 429", .schema = "Task"},
    {"POST", "/tasks/cancel", FOR_APPS, api_cancel_tasks, "Cancel all tasks that match", filter_options,
     .statuses = "200", .schema = "Count"},
    {"POST", "/tasks/retry", FOR_APPS, api_retry_tasks, "Retry all tasks that match", bulk_retry_options,
     .statuses = "200 429", .schema = "Count"},
    {"POST", "/batches", FOR_SUBMITTERS, api_submit_batch,
     "Submit a task for each non-empty line of the body", batch_options, BODY_LINES, "200 202 422 429",
     .schema = "SubmittedBatch", .headers = submit_headers, .unlogged = true},
    {"GET", "/batches/{id}", FOR_FOLLOWERS, api_get_batch, "How far a batch is", wait_options,
     .statuses = "200 429", .schema = "Batch"},
    {"GET", "/batches/{id}/results", FOR_SUBMITTERS, api_get_batch_results,
     "A line of JSON for each task of a batch, in order, with its result or error", wait_options,
     .statuses = "200 429", .media = MEDIA_LINES},
    {"GET", "/groups", FOR_READERS, api_list_groups, "Groups with unfinished tasks, most waiting first",
     group_options, .statuses = "200", .schema = "Groups"},
    {"GET", "/types", FOR_FOLLOWERS, api_list_types, "The types that can be submitted", .statuses = "200",
     .schema = "Types"},
};

static struct route_table table = {.name = "tasks", .routes = routes, .count = G_N_ELEMENTS(routes)};

const struct http_budget api_budget = {memory_reserve, memory_release};

void api_start(void)
{
    table.schemas = table.schemas ?: api_schemas();
    http_add_routes(&table);
    http_add_routes(&schedule_routes);
}

void api_stop(void)
{
    http_remove_routes(&schedule_routes);
    http_remove_routes(&table);
    questions_close();
}
