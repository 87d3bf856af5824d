/* The two readers alone, which gets far more inputs through them than a whole load does. */
#include "config/source.h"

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    g_autofree char *text = g_strndup(data, size);
    if (!g_utf8_validate(text, -1, NULL))
        return -1;
    struct reading reading = {.config = config_new()};
    read_yaml(&reading, "input", text, reading.config->sources);
    read_properties(&reading, "input", text, reading.config->sources);
    config_unref(reading.config);
    return 0;
}
