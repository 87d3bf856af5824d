/* Signatures as the Standard Webhooks specification defines them. */
#pragma once

#include <taskd/plugin.h>

/*
 * Sets `header` to the value of webhook-signature, with an entry for each of settings.signing-secret. The
 * caller frees it. Returns TASKD_OK, or the status of the error that it has set.
 */
int signature_make(taskd_task *task, const char *timestamp, const char *body, size_t body_size,
                   char **header);
