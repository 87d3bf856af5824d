/* The query options of the task routes, and their strict reading. */
#pragma once

#include "api/filter.h"
#include "task/core/request.h"

extern struct route_option submit_options[], batch_options[];
extern const struct route_option submit_headers[], wait_options[], log_options[], retry_options[],
    bulk_retry_options[];

struct route_option option_of_field(const struct field *field);
/* Leaves `number` as it is for NULL. */
bool options_read_positive(const char *name, const char *value, uint32_t *number, GError **error);

/* Each function takes the values of its table's options, in the table's order. */

/* Zero it first. It points into the values. */
struct submit_request {
    struct submission submission;
    int64_t wait_ms;
    bool is_json; /* a batch's format */
};

bool options_read_submit(const char *const *values, struct submit_request *request, GError **error);
bool options_read_batch(const char *const *values, struct submit_request *request, GError **error);
void submit_request_clear(struct submit_request *request);
bool options_read_wait(const char *const *values, int64_t *wait_ms, GError **error);
/* 0 for all attempts. */
bool options_read_log(const char *const *values, uint32_t *attempt, GError **error);
/* `value` may be NULL. */
bool options_read_cascade(const char *value, bool *cascade, GError **error);
