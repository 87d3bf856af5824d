/* The `logging.*` settings. */
#pragma once

#include "config/settings.h"

/* A level that was set over HTTP stays until that logger's key changes. */
void logging_configure(const struct settings *settings);
void logging_close(void);
