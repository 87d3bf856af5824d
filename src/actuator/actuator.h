/* Spring Boot's Actuator endpoints, and taskd's own. */
#pragma once

#include "config/load.h"

/* What the endpoints need from the daemon above them. */
struct actuator_daemon {
    /* The keys that were added, changed or removed; NULL if the configuration was refused. */
    char **(*reload)(GError **error);
    /* Why the last reload was refused, or NULL. */
    const char *(*reload_problem)(void);
    /* Changed keys that wait for a restart; never NULL. */
    const char *const *(*pending_keys)(void);
    void (*shut_down)(void);
    /* The configuration in force; borrowed until the next reload. */
    const struct config *(*config)(void);
};

/*
 * Adds the routes; call it after engine_start. `url` is where the daemon listens, such as
 * "http://127.0.0.1:8080". `daemon` is copied.
 */
void actuator_start(const struct settings *settings, const struct actuator_daemon *daemon, const char *url);
void actuator_configure(const struct settings *settings);
/* After http_close has finished, and before engine_close. */
void actuator_stop(void);
