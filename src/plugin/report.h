/* Checks what a host says on its control socket. */
#pragma once

#include "base/base.h"
#include "host/runtime/wire.h"

/* The report's text, as UTF-8, or NULL if the packet is garbage. */
char *report_parse(const char *packet, size_t size, struct report_header *header);
/* The names in the text of REPORT_READY, or NULL if they are not a set of valid ones. */
char **report_parse_handlers(const char *text);
