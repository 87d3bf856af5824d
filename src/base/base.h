/* What every file of the daemon may assume. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* For our own bugs, in release builds too. Input gets an error instead. */
#define INVARIANT(condition) \
    (G_LIKELY(condition) ? (void)0 : invariant_failed(#condition, __FILE__, __LINE__))
_Noreturn void invariant_failed(const char *condition, const char *file, int line);

#define CONTAINER_OF(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define UNUSED __attribute__((unused))
/* For "%d task%s". */
#define PLURAL(count) ((count) == 1 ? "" : "s")

/* A reference to the one empty GBytes. Any thread. */
GBytes *bytes_new_empty(void);
