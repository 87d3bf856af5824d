/* The listening socket. taskd accepts by itself, so that it decides when descriptors are too few. */
#pragma once

#include "config/settings.h"
#include "http/address.h"

bool listener_bind(const struct server_settings *settings, struct address *bound, GError **error);
void listener_start(void);
/* Call it when a connection has closed. */
void listener_resume(void);
void listener_close(void);
