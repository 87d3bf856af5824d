/* Cancelling, for the rest of the task layer. */
#pragma once

#include "base/base.h"

/* Harmless if the task is final or unknown. */
void control_cancel_quietly(uint64_t id);
