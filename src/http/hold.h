/* Requests that wait for long. libmicrohttpd neither times out a suspended one nor sees its client go. */
#pragma once

#include <systemd/sd-event.h>

#include "base/base.h"

struct hold {
    GList link;
    GQueue *queue; /* NULL unless it is held */
    void (*hurry)(void *context);
    void *context;
    sd_event_source *watch;
};

void hold_end(struct hold *hold);
/* Does nothing unless it is held. */
void hold_hurry(struct hold *hold);
void holds_hurry_all(void);
