#include "base/base.h"

#include <stdio.h>
#include <stdlib.h>

void invariant_failed(const char *condition, const char *file, int line)
{
    fprintf(stderr, "taskd: bug at %s:%d: %s does not hold\n", file, line, condition);
    abort();
}
