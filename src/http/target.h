/* A request's target, split and then decoded, so that an escaped / or & stays data. */
#pragma once

#include "http/route.h"

#define TARGET_SEGMENTS_MAX 16
#define TARGET_PAIRS_MAX 32

struct target_pair {
    const char *name;
    const char *value;
};

struct target {
    size_t segment_count; /* "/" has one, which is empty */
    size_t pair_count;
    const char *segments[TARGET_SEGMENTS_MAX];
    struct target_pair pairs[TARGET_PAIRS_MAX];
};

/* From an absolute target, such as http://host/path: its host replaces `*host`, and `*text` keeps the rest.
 */
bool target_take_host(char **text, const char **host, GError **error);
/* Works in place: the target points into `text`. */
bool target_parse(struct target *target, char *text, GError **error);

#define ROUTE_OPTIONS_MAX 32

/* Checks the query against `options`, and gives each one's first value, or NULL, at the same index. */
bool target_match_options(const struct target *target, const struct route_option *options,
                          bool ignore_unknown, const char *values[ROUTE_OPTIONS_MAX], GError **error);
