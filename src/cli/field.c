#include "cli/field.h"

#include "base/clock.h"

const cJSON *field(const cJSON *json, const char *path)
{
    g_auto(GStrv) names = g_strsplit(path, ".", -1);
    for (char **name = names; *name; name++)
        json = cJSON_GetObjectItemCaseSensitive(json, *name);
    return json;
}

const char *field_text(const cJSON *json, const char *path)
{
    return cJSON_GetStringValue(field(json, path)) ?: "";
}

double field_number(const cJSON *json, const char *path)
{
    const cJSON *number = field(json, path);
    return cJSON_IsNumber(number) ? number->valuedouble : 0;
}

bool field_flag(const cJSON *json, const char *path)
{
    return cJSON_IsTrue(field(json, path));
}

int64_t field_instant(const cJSON *json, const char *path)
{
    int64_t wall_ms;
    return instant_parse(field_text(json, path), &wall_ms, NULL) ? wall_ms : 0;
}
