/* Spring Boot's Actuator endpoints, and taskd's own. */
#pragma once

#include "config/settings.h"

/* What the endpoints need from the daemon above them. */
struct actuator_daemon {
    /* The keys that were added, changed or removed; NULL if the configuration was refused. */
    char **(*reload)(GError **error);
    /* Why the last reload was refused, or NULL. */
    const char *(*reload_problem)(void);
    /* Changed keys that wait for a restart; never NULL. */
    const char *const *(*pending_keys)(void);
    void (*shut_down)(void);
};

/* Adds the routes. `url` is where the daemon listens, such as "http://127.0.0.1:8080". */
void actuator_start(const struct settings *settings, const struct actuator_daemon *daemon, const char *url);
void actuator_configure(const struct settings *settings);
void actuator_stop(void);
