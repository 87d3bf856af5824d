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
/* -1, 0 or 1, for a comparison function. */
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))
/* For "%d task%s". */
#define PLURAL(count) ((count) == 1 ? "" : "s")

/* A reference to the one empty GBytes. Any thread. */
GBytes *bytes_new_empty(void);

/* A tree whose keys are texts. Either function may be NULL. */
GTree *text_tree_new(GDestroyNotify free_key, GDestroyNotify free_value);
