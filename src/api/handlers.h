/* The handlers that api.c lists. */
#pragma once

#include "http/route.h"

/* submit.c */
struct record;
/* Whether the caller may ask for such a task. */
bool api_check_submission(const struct http_request *request, const struct record *submission,
                          bool lifts_timeout, GError **error);
void api_submit_task(struct http_request *request);
void api_submit_batch(struct http_request *request);

/* follow.c */
/* The first part of the path. 0, with the request refused, if that is no id. */
uint64_t api_read_id(struct http_request *request);
void api_get_task(struct http_request *request);
void api_get_result(struct http_request *request);
void api_get_payload(struct http_request *request);
void api_get_log(struct http_request *request);
void api_get_batch(struct http_request *request);
void api_get_batch_results(struct http_request *request);
void api_erase_task(struct http_request *request);
void api_cancel_task(struct http_request *request);
void api_retry_task(struct http_request *request);

/* steps.c */
void api_get_step(struct http_request *request);
void api_signal_task(struct http_request *request);

/* search.c */
void api_list_tasks(struct http_request *request);
void api_count_tasks(struct http_request *request);
void api_count_dependents(struct http_request *request);
void api_count_all_dependents(struct http_request *request);
void api_list_failures(struct http_request *request);
void api_cancel_tasks(struct http_request *request);
void api_retry_tasks(struct http_request *request);
void api_list_types(struct http_request *request);

/* groups.c */
extern const struct route_option group_options[];
void api_list_groups(struct http_request *request);

/* schedules.c */
extern struct route_table schedule_routes;

/* schemas.c */
char *api_schemas(void);
