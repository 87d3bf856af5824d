/* The query options that choose tasks, and their strict reading. */
#pragma once

#include "http/router.h"
#include "model/filter.h"

#define LISTING_MAX 1000
#define FAILURES_DEFAULT 100

/* clang-format off */
#define FILTER_ROUTE_OPTIONS \
    {"type", .summary = "Only tasks of this type"}, \
    {"state", .summary = "Only tasks in these states, separated by commas"}, \
    {"executor", .summary = "Only tasks of this executor"}, \
    {"batch", .summary = "Only tasks of this batch"}, \
    {"key", .summary = "Only tasks with this key"}, \
    {"group", .summary = "Only tasks of this group"}, \
    {"parent", .summary = "Only the children and follow-ups of this task"}, \
    {"schedule", .summary = "Only the runs of this schedule"}, \
    {"context.NAME", .summary = "Only tasks submitted with this value in the header X-Context-NAME"}, \
    {"since", .summary = "Only tasks submitted at or after this instant, or this long ago"}, \
    {"until", .summary = "Only tasks submitted at or before this instant, or this long ago"}, \
    {"error", .summary = "Only final tasks whose error contains this text"}, \
    {"cause", .summary = "Only the tasks of the entry of /failures that has this `cause`"}
/* clang-format on */

extern const struct route_option filter_options[], list_options[], failure_options[];

/* Zero it. It points into the target. */
struct search_request {
    struct task_filter filter;
    uint32_t limit; /* 0 if none was given */
    bool preview;
    bool cascade;
    char context_lines[4096];
    size_t context_length;
};

/* For looking, where an empty option is ignored. */
bool search_request_read(const struct target *target, struct search_request *request, GError **error);
/* For changes, where a filter that is missing or empty would reach more tasks than were meant. */
bool search_request_read_strictly(const struct target *target, struct search_request *request,
                                  GError **error);
