/* Registration with Spring Boot Admin. Without spring.boot.admin.client.url it costs nothing. */
#pragma once

#include "config/settings.h"

/* At the start and at each reload. `url` is where the daemon listens. */
void admin_configure(const struct settings *settings, const char *url);
void admin_stop(void);
