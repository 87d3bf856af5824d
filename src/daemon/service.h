/* What systemd is told. Without systemd none of it does anything. */
#pragma once

#include "config/settings.h"

void service_starting(void);
/* Also starts the watchdog's pings. They come from the loop, so they stop if it hangs. */
void service_ready(const char *url);
/* Shows `note` in `systemctl status`, until it is called with NULL. */
void service_note(const char *note);
/* Each extends the time-out of the stop to fit the periods that begin. */
void service_stopping(const struct settings *settings);
void service_draining(const struct settings *settings);
/* Whether systemd runs this daemon, and so keeps its port open through a restart. */
bool service_is_managed(void);
void service_close(void);
