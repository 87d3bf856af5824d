/* The handlers that api.c lists. */
#pragma once

#include "api/call.h"

/* submit.c */
/* Whether the caller may ask for such a task. */
bool api_check_submission(const struct http_request *request, const struct record *submission,
                          bool lifts_timeout, GError **error);
void api_submit_task(struct http_request *request);
void api_submit_batch(struct http_request *request);

/* follow.c. The `data` of a route that api_by_id handles. */
struct id_operation {
    void (*start)(uint64_t id, struct task_request *);
    api_render *render;
    enum record_parts parts;
    void (*cascade)(uint64_t id, struct task_request *); /* in place of `start`, with ?cascade=true */
};
void api_by_id(struct http_request *request);
void api_signal_task(struct http_request *request);
api_render render_record, render_result, render_payload, render_log, render_step, render_batch,
    render_nothing;

/* results.c */
api_render render_batch_results;

/* search.c. The same for api_by_filter. */
struct filter_operation {
    void (*start)(const struct task_filter *, struct task_request *);
    api_render *render;
    void (*cascade)(const struct task_filter *, struct task_request *);
};
void api_by_filter(struct http_request *request);
void api_list_tasks(struct http_request *request);
void api_list_failures(struct http_request *request);
void api_list_types(struct http_request *request);
api_render render_count, render_changed;

/* groups.c */
extern const struct route_option group_options[];
void api_list_groups(struct http_request *request);

/* schedules.c */
extern struct route_table schedule_routes;

/* schemas.c */
char *api_schemas(void);
