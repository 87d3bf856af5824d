/* The input's lines are the values of the keys a, b, c, ... */
#include "config/source.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    g_autofree char *text = g_strndup(data, size);
    g_auto(GStrv) values = g_strsplit(text, "\n", 26);
    struct reading reading = {.config = config_new()};
    struct config_source *source = source_new(&reading, SOURCE_ENVIRONMENT, "input");
    g_ptr_array_add(reading.config->sources, source);
    for (int i = 0; values[i]; i++)
        source_add(&reading, source, (char[]){(char)('a' + i), '\0'}, values[i], "input");
    if (values[0]) {
        g_autofree char *resolved = resolve_property(&reading, source->properties->pdata[0], false);
        INVARIANT(!resolved == (reading.config->errors->len > 0));
        INVARIANT(!resolved || strstr(values[0], "${") || g_str_equal(resolved, values[0]));
    }
    config_unref(reading.config);
    return 0;
}
