#include "base/base.h"

#include <stdio.h>
#include <stdlib.h>

void invariant_failed(const char *condition, const char *file, int line)
{
    fprintf(stderr, "taskd: bug at %s:%d: %s does not hold\n", file, line, condition);
    abort();
}

GBytes *bytes_new_empty(void)
{
    static GBytes *empty;
    if (g_once_init_enter(&empty))
        g_once_init_leave(&empty, g_bytes_new_static("", 0));
    return g_bytes_ref(empty);
}

static int compare_keys(const void *a, const void *b, UNUSED void *context)
{
    return strcmp(a, b);
}

GTree *text_tree_new(GDestroyNotify free_key, GDestroyNotify free_value)
{
    return g_tree_new_full(compare_keys, NULL, free_key, free_value);
}
