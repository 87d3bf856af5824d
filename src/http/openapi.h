/* Serves the OpenAPI description of the route tables. */
#pragma once

#include "http/route.h"

extern const struct route_table openapi_routes;
