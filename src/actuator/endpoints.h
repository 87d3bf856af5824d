/* What the files of src/actuator share. The routes are in actuator.c. */
#pragma once

#include "actuator/actuator.h"
#include "actuator/reply.h"
#include "base/work_queue.h"
#include "task/service/service.h"

extern const struct actuator_daemon *actuator_daemon;
const struct settings *actuator_settings(void);
/* Whether this caller sees what a `show-details` or `show-values` key governs. */
bool actuator_discloses(const struct http_request *request, enum disclosure disclosure);
/* Counts the tasks in a cluster's table as queued too. Returns the longest wait, in microseconds. */
int64_t actuator_read_pool(struct pool *pool, struct executor_stats *stats);
/* The unfinished tasks that no pool has, by executor, type and cause. */
cJSON *actuator_describe_held(void);
/* In place. */
char *make_camel_case(char *word);
/* Empty unless the store is shared. */
cJSON *actuator_describe_nodes(void);

/* Registration with Spring Boot Admin. The stop turns the loop. */
void admin_configure(void);
void admin_stop(void);

/* A reply whose size grows with the configuration, and which a helper thread therefore writes. */
struct report {
    GString *(*write)(const struct report *); /* NULL stands for 404 */
    void *input;                              /* what `write` needs besides `config`; it frees that */
    bool shows_values;

    const struct config *config;
    const char *media;
    struct http_request *request;
    GString *output;
    struct async_work async;
};

/* Set the first three. */
void reply_report(struct http_request *request, struct report report);

extern const char actuator_schemas[];

void get_health(struct http_request *request);
void get_health_part(struct http_request *request);
void get_info(struct http_request *request);
void get_metrics(struct http_request *request);
void get_metric(struct http_request *request);
void get_prometheus(struct http_request *request);
void get_env(struct http_request *request);
void get_env_key(struct http_request *request);
void get_configprops(struct http_request *request);
void get_loggers(struct http_request *request);
void get_logger(struct http_request *request);
void post_logger(struct http_request *request);
void get_threaddump(struct http_request *request);
void get_scheduledtasks(struct http_request *request);
void get_executors(struct http_request *request);
void get_executor(struct http_request *request);
void post_executor(struct http_request *request);
void post_reset(struct http_request *request);
void post_pause(struct http_request *request);
void post_resume(struct http_request *request);
void get_types(struct http_request *request);
void get_plugins(struct http_request *request);
void post_plugin_reload(struct http_request *request);
void get_nodes(struct http_request *request);
