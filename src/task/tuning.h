/* Sizing from measurements: advice for people, and `target-wait`. */
#pragma once

#include "task/pool.h"

/* Called after each arrival, so that an idle daemon needs no timer. */
void tuning_notice_arrival(struct pool *pool);
void tuning_stop(void);
