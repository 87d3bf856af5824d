/* Content negotiation, as Spring does it. */
#pragma once

#include "http/route.h"

#define MEDIA_V3 "application/vnd.spring-boot.actuator.v3+json"
#define MEDIA_V2 "application/vnd.spring-boot.actuator.v2+json"
#define MEDIA_ACTUATOR MEDIA_V3 " " MEDIA_V2 " " MEDIA_JSON
#define MEDIA_TEXT "text/plain;charset=UTF-8"
#define MEDIA_PROMETHEUS "text/plain;version=0.0.4;charset=utf-8"
#define MEDIA_OPENMETRICS "application/openmetrics-text;version=1.0.0;charset=utf-8"

/*
 * The one of `offers` (separated by blanks, best first) that an Accept header prefers, interned; NULL if it
 * takes none. `accept` may be NULL.
 */
const char *media_choose(const char *accept, const char *offers);
