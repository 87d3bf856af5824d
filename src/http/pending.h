/* Requests whose handler has returned without a reply. */
#pragma once

#include "base/base.h"

#define PARKED_US 5000

struct http_request;

/* From libmicrohttpd's call for the request, the first time and every later time that it has no reply. */
void pending_keep(struct http_request *request);
/* Its connection is being closed. */
void pending_orphan(struct http_request *request);
/* It has its reply. */
void pending_end(struct http_request *request);
unsigned pending_count(void);
bool pending_any_parked(void);
