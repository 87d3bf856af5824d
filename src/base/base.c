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
