/* A payload or a value from standard input. */
#pragma once

#include "base/base.h"

GBytes *read_standard_input(GError **error);
