/* What both runners do with a request about a step before the rules see it. */
#pragma once

#include "runner/core/call.h"

/* The most of a request's body that a runner has to keep: as much as a batch, or a result. */
static inline size_t call_body_max(const struct plugin_call *call)
{
    return (size_t)MAX(call->limits->result_bytes, 4 * call->limits->payload_bytes);
}

/*
 * plugin_call_step, where `body` is a checkpoint's value, or a map's payloads, each after a line with its
 * size. `size` is the body's before any of it was dropped. If `*error` is set already, that is a misuse.
 */
enum step_answer call_perform_step(struct plugin_call *call, struct step_request *request, GBytes *body,
                                   size_t size, GError **error);
