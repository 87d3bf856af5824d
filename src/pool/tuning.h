/* Sizing from measurements: advice for people, and `target-wait`. */
#pragma once

#include "pool/pool.h"
#include "pool/tuning_rules.h"

/*
 * Called after each arrival, so that an idle daemon needs no timer. Also after a resume or a change of
 * settings, which may leave tasks waiting without any arrival.
 */
void tuning_notice_arrival(struct pool *pool);
void tuning_stop(void);

/* The pool's load over about the last minute, but only since it was last resized, paused or resumed. */
struct pool_load tuning_measure(struct pool *pool);
