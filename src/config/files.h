/* Finding and reading the configuration's files. */
#pragma once

#include "config/source.h"

/* Adds the active documents to `config->sources`, below the arguments and the environment. */
void read_files(struct reading *reading);

/* The UTF-8 text of a regular file of limited size, without a byte order mark. The error starts with the
 * path. */
char *read_text_file(const char *path, GError **error);
