#include "base/units.h"

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    g_autofree char *text = g_strndup(data, size);
    int64_t amount, again;
    if (duration_parse(text, BARE_MILLISECONDS, &amount, NULL)) {
        g_autofree char *printed = duration_format(amount);
        INVARIANT(duration_parse(printed, BARE_ONLY_ZERO, &again, NULL) && again == amount);
    }
    if (size_parse(text, &amount, NULL)) {
        g_autofree char *printed = size_format(amount);
        INVARIANT(size_parse(printed, &again, NULL) && again == amount);
    }
    return 0;
}
