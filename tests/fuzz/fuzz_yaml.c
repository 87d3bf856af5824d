#include "configuration.h"

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    g_autofree char *text = g_strndup(data, size);
    load_text(read_yaml, text, NULL);
    return 0;
}
