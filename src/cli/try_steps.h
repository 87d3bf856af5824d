/* Durable steps under `taskd try`: they are kept in memory, and no wait takes any time. */
#pragma once

#include "runner/core/call.h"

/* Zero it. The call's `steps.stored` must point to `stored`. */
struct trial_steps {
    struct steps *stored;
    GPtrArray *outcomes; /* of the map that the task is suspended in */
};

extern const struct step_keeper trial_step_keeper;

/* Lines of NAME=VALUE, or NULL. Every task has these signals from the start. */
extern const char *trial_signals;
/* Ends the wait of a suspended call. False, with the call's error set, if nothing can. */
bool trial_skip_wait(struct plugin_call *call);
void trial_steps_clear(struct trial_steps *steps);
