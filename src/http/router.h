/* Finds a request's route in the tables. */
#pragma once

#include "http/target.h"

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
