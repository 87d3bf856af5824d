/* What systemd is told. Without systemd none of it does anything. */
#pragma once

#include "config/settings.h"

void service_starting(void);
/* Also starts the watchdog's pings. They come from the loop, so they stop if it hangs. */
void service_ready(const char *url);
/* Shows `note` in `systemctl status`, until it is called with NULL. */
void service_note(const char *note);
void service_stopping(const struct settings *settings);
void service_close(void);
