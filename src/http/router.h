/* Finds a route for a target, which is split and then decoded, so that an escaped / or & stays data. */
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

/* If the target is absolute, as in http://host/path, its host replaces `*host`; `*text` keeps the rest. */
bool target_take_host(char **text, const char **host, GError **error);
/* Works in place: the target points into `text`. */
bool target_parse(struct target *target, char *text, GError **error);

#define ROUTE_OPTIONS_MAX 32

/* Checks the query against `options`, and gives each one's first value, or NULL, at the same index. */
bool target_match_options(const struct target *target, const struct route_option *options,
                          bool ignore_unknown, const char *values[ROUTE_OPTIONS_MAX], GError **error);

#define ROUTE_PARTS_MAX 4

struct match {
    const struct route_table *table;
    const struct route *route;
    bool under_private_prefix;
    const char *parts[ROUTE_PARTS_MAX]; /* the segments that stood for {names} */
};

/* False if no route takes this method there. */
bool router_find(const struct target *target, const char *method, bool is_private, struct match *match);
/* What the path takes, for an Allow header, or NULL if there is no such path. Free it. */
char *router_list_methods(const struct target *target, bool is_private);

/* Visits the routes that exist for this caller. */
void router_each(bool is_private,
                 void (*visit)(const struct route_table *, const struct route *, void *context),
                 void *context);

extern const struct route_table openapi_routes;
