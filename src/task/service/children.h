/* Tasks that a handler submits and awaits. */
#pragma once

#include "task/attempt/run.h"

extern const struct child_operations child_operations;
