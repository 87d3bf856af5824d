/* The loop's side of `struct timer`. */
#pragma once

#include "base/base.h"

/* How long the loop may sleep; UINT64_MAX if no timer runs. */
uint64_t timers_next_us(void);
void timers_fire(void);
