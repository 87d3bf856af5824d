/* The query options of the task routes, and their strict reading. */
#pragma once

#include "api/filter.h"
#include "task/core/request.h"

extern struct route_option submit_options[], batch_options[];
extern const struct route_option submit_headers[], wait_options[], log_options[], retry_options[],
    bulk_retry_options[];

struct route_option option_of_field(const struct field *field);

/* These three take an option's text, and leave the value as it is for NULL. */
bool options_read_flag(const char *name, const char *text, bool *flag, GError **error);
bool options_read_wait(const char *text, int64_t *wait_ms, GError **error);
bool options_read_positive(const char *name, const char *text, uint32_t *number, GError **error);
/* Refuses empty text, and passes NULL. */
bool options_check_filled(const char *name, const char *text, GError **error);
/* field_parse for an option that no table has: `value` points to a variable of that field type. */
#define options_parse(name, text, type, value, error) \
    field_parse(&(struct field){0, sizeof *(value), type, .option = (name)}, text, (void *)(value), error)

/* Zero it first. It points into the values. */
struct submit_request {
    struct submission submission;
    int64_t wait_ms;
    bool is_json; /* a batch's format */
};

/* Both take the values of their table's options, in the table's order. */
bool options_read_submit(const char *const *values, struct submit_request *request, GError **error);
bool options_read_batch(const char *const *values, struct submit_request *request, GError **error);
void submit_request_clear(struct submit_request *request);
