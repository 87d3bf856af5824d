/* The state folder: private, and one daemon's at a time. */
#pragma once

#include "base/base.h"

/* Creates the folder if need be, and holds its lock until the process ends. */
bool state_dir_claim(const char *path, GError **error);
