/* One error domain. A message names the cause and, where there is one, the fix. */
#pragma once

#include "base/base.h"

#define TASKD_ERROR (g_quark_from_static_string("taskd"))

/*
 * Each with its HTTP status. DIVERTED: the payload went to on-rejected, so sending it again would repeat it.
 * BUSY: a conflict with another task, which passes when that one ends.
 * REPEATED: it comes too late, but the same request has succeeded before.
 * UNSETTLED: a commit may or may not have happened, so the request gets no answer.
 */
#define ERROR_CODES(X)  \
    X(INVALID, 400)     \
    X(ANONYMOUS, 401)   \
    X(FORBIDDEN, 403)   \
    X(NOT_FOUND, 404)   \
    X(CONFLICT, 409)    \
    X(BUSY, 409)        \
    X(REPEATED, 409)    \
    X(TOO_LARGE, 413)   \
    X(UNSUPPORTED, 415) \
    X(MISMATCH, 422)    \
    X(FULL, 429)        \
    X(DIVERTED, 429)    \
    X(SYSTEM, 500)      \
    X(UNAVAILABLE, 503) \
    X(UNSETTLED, 0)

#define AS_ERROR_CODE(name, status) ERROR_##name,
enum error_code { ERROR_CODES(AS_ERROR_CODE) };

/* Sets *error, if it is not NULL, and returns false. */
bool error_set(GError **error, enum error_code code, const char *format, ...) G_GNUC_PRINTF(3, 4);
