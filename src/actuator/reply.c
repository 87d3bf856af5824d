#include "actuator/reply.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"

const char *reply_media(const struct http_request *request)
{
    return media_choose(http_header(request, "Accept"), http_route(request)->media);
}

void reply_json(struct http_request *request, unsigned status, cJSON *json)
{
    /* Names of files and variables, and so the messages that quote them, can hold any bytes. */
    char *printed = cJSON_PrintUnformatted(json);
    g_autofree char *text = g_utf8_make_valid(printed, -1);
    cJSON_free(printed);
    cJSON_Delete(json);
    http_reply(request, status, reply_media(request), text, strlen(text));
}

void json_add_text(cJSON *object, const char *name, const char *text)
{
    if (text)
        cJSON_AddStringToObject(object, name, text);
}

void json_add_instant(cJSON *object, const char *name, int64_t wall_ms)
{
    char text[INSTANT_TEXT_SIZE];
    if (wall_ms > 0)
        cJSON_AddStringToObject(object, name, instant_format(wall_ms, text));
}

void json_add_integer(cJSON *object, const char *name, int64_t value)
{
    char text[sizeof "-9223372036854775808"];
    g_snprintf(text, sizeof text, "%" G_GINT64_FORMAT, value);
    cJSON_AddRawToObject(object, name, text);
}

void json_add_measure(cJSON *object, const char *name, double value)
{
    if (isfinite(value))
        cJSON_AddNumberToObject(object, name, round(value * 1000) / 1000);
}

void json_add_texts(cJSON *object, const char *name, const char *const *texts, int64_t count)
{
    cJSON *array = cJSON_AddArrayToObject(object, name);
    for (int64_t i = 0; texts && i != count && texts[i]; i++)
        cJSON_AddItemToArray(array, cJSON_CreateString(texts[i]));
}

cJSON *json_append_object(cJSON *array)
{
    cJSON *object = cJSON_CreateObject();
    cJSON_AddItemToArray(array, object);
    return object;
}

cJSON *json_member(cJSON *object, const char *name)
{
    /* Keys come in groups, so the last member is nearly always the one wanted. */
    if (object->child && strcmp(object->child->prev->string, name) == 0)
        return object->child->prev;
    cJSON *member = cJSON_GetObjectItemCaseSensitive(object, name);
    return member ? member : cJSON_AddObjectToObject(object, name);
}

void json_put_nested(cJSON *object, const char *path, cJSON *value)
{
    const int deepest = 32;
    const char *dot;
    for (int depth = 0; depth < deepest && (dot = strchr(path, '.')); depth++) {
        g_autofree char *name = g_strndup(path, (gsize)(dot - path));
        cJSON *member = json_member(object, name);
        if (!cJSON_IsObject(member))
            break; /* "a" has a value, so "a.b" stands beside it */
        object = member;
        path = dot + 1;
    }
    if (cJSON_GetObjectItemCaseSensitive(object, path))
        cJSON_Delete(value);
    else
        cJSON_AddItemToObject(object, path, value);
}
