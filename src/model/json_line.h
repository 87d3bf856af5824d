/* One line of a batch in JSON: an object with a task's payload and its submit options. */
#pragma once

#include "model/submission.h"

bool json_line_is_blank(struct span line);

/*
 * Sets the line's options in `slice`, which comes in with the defaults. The payload and all texts are written
 * at `*decoded`, which moves on by at most the line's size. Lists of ids are added to `id_lists`.
 */
bool json_line_read(struct span line, struct batch_slice *slice, struct span *payload, char **decoded,
                    GPtrArray *id_lists, GError **error);
