/* Spring Boot's Actuator endpoints, and taskd's own. */
#pragma once

#include "config/load.h"

/* What the endpoints need from the daemon above them. */
struct actuator_daemon {
    void (*reload)(void *request); /* answered with actuator_reloaded */
    /* Why the last reload was refused, or NULL. */
    const char *(*reload_problem)(void);
    void (*shut_down)(void);
    /* The configuration in force; borrowed until the next reload. */
    const struct config *(*config)(void);
};

/* Adds the routes; call it after engine_start. `daemon` must outlast the stop. */
void actuator_start(const struct actuator_daemon *daemon);
void actuator_configure(void);
void actuator_reloaded(void *request, const GError *error);
/* After http_close has finished, and before engine_close. */
void actuator_stop(void);
