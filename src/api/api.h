/* Tasks over HTTP. These routes translate between requests and the task layer. */
#pragma once

#include "http/server.h"

/* Adds the routes. They need the engine to have started by the time that the server serves. */
void api_start(void);

/* For http_serve: counts request bodies against taskd.limits.memory. */
extern const struct http_budget api_budget;
