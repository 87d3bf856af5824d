/* A payload or a value from the command line or standard input. */
#pragma once

#include "base/base.h"

/* Fails with ERROR_TOO_LARGE past `max_mib`, so that endless input cannot fill the memory. */
GBytes *read_standard_input(int max_mib, GError **error);
/* The operand's own bytes: none for NULL, and standard input for "-". */
GBytes *read_operand(const char *operand, GError **error);
