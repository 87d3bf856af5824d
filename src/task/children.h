/* Tasks that a handler submits and awaits. */
#pragma once

#include "task/run.h"

/* A plugin_call's callbacks. */
uint64_t children_submit(struct plugin_call *call, const struct child_request *request, GError **error);
GBytes *children_await(struct plugin_call *call, uint64_t child, GError **error);
void children_host_died(struct plugin_call *call);

/* Makes a pending await fail now. */
void children_stop_awaiting(struct run *run);
/* Cancels those that have not finished. */
void children_cancel(struct run *run);
