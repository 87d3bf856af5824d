#include "actuator/reply.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"

/* How closely a range such as "text/plain" names an offer: 0 not at all, 3 exactly. */
static int closeness(const char *range, const char *offer)
{
    size_t length = strcspn(range, "; \t");
    size_t type_length = strcspn(offer, "/") + 1;
    if (length == strcspn(offer, ";") && g_ascii_strncasecmp(range, offer, length) == 0)
        return 3;
    if (length && range[length - 1] == '*' && length == type_length + 1 &&
        g_ascii_strncasecmp(range, offer, type_length) == 0)
        return 2;
    return length && length <= 3 && strncmp(range, "*/*", length) == 0;
}

static double quality(const char *range)
{
    for (const char *parameter = range; (parameter = strchr(parameter, ';'));) {
        parameter += 1 + strspn(parameter + 1, " \t");
        if (g_ascii_strncasecmp(parameter, "q=", 2) == 0)
            return g_ascii_strtod(parameter + 2, NULL);
    }
    return 1;
}

struct preference {
    double quality;
    int closeness;
    int position;
};

static bool is_preferred(struct preference a, struct preference b)
{
    if (a.quality != b.quality)
        return a.quality > b.quality;
    return a.closeness != b.closeness ? a.closeness > b.closeness : a.position < b.position;
}

/* The closest range speaks for an offer, so that a q of 0 can make an exception to a wildcard. */
static struct preference preference_for(char **ranges, const char *offer)
{
    struct preference best = {0};
    for (int i = 0; ranges[i]; i++) {
        struct preference found = {quality(ranges[i]), closeness(g_strchug(ranges[i]), offer), i};
        if (found.closeness > best.closeness ||
            (found.closeness && found.closeness == best.closeness && found.quality > best.quality))
            best = found;
    }
    return best;
}

const char *media_choose(const char *accept, const char *offers)
{
    g_auto(GStrv) ranges = g_strsplit(accept && *accept ? accept : "*/*", ",", -1);
    g_auto(GStrv) offered = g_strsplit(offers, " ", -1);
    struct preference best = {0};
    const char *chosen = NULL;
    for (char **offer = offered; *offer; offer++) {
        struct preference preference = preference_for(ranges, *offer);
        if (preference.quality > 0 && is_preferred(preference, best)) {
            best = preference;
            chosen = *offer;
        }
    }
    return g_intern_string(chosen);
}

const char *reply_media(const struct http_request *request)
{
    return media_choose(http_header(request, "Accept"), http_route(request)->media);
}

GString *json_print(cJSON *json)
{
    /* Names of files and variables, and so the messages that quote them, can hold any bytes. */
    g_autofree char *printed = cJSON_PrintUnformatted(json), *text = g_utf8_make_valid(printed, -1);
    cJSON_Delete(json);
    return g_string_new(text);
}

void reply_json(struct http_request *request, unsigned status, cJSON *json)
{
    if (json)
        http_reply_string(request, status, reply_media(request), json_print(json));
    else
        http_reply_empty(request, 404);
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

cJSON *json_texts(const char *const *texts, int64_t count)
{
    cJSON *array = cJSON_CreateArray();
    for (int64_t i = 0; texts && i != count && texts[i]; i++)
        cJSON_AddItemToArray(array, cJSON_CreateString(texts[i]));
    return array;
}

cJSON *json_append_object(cJSON *array)
{
    cJSON *object = cJSON_CreateObject();
    cJSON_AddItemToArray(array, object);
    return object;
}

cJSON *json_member(cJSON *object, const char *name)
{
    cJSON *member = cJSON_GetObjectItemCaseSensitive(object, name);
    return member ? member : cJSON_AddObjectToObject(object, name);
}

GHashTable *json_index_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

void json_put_nested(GHashTable *index, cJSON *object, const char *path, cJSON *value)
{
    const int depth_max = 32;
    for (int depth = 0;; depth++) {
        const char *dot = depth < depth_max ? strchr(path, '.') : NULL;
        g_autofree char *name = dot ? g_strndup(path, (size_t)(dot - path)) : g_strdup(path);
        g_autofree char *key = g_strdup_printf("%p %s", (void *)object, name);
        cJSON *member = g_hash_table_lookup(index, key);
        if (!member) {
            member = dot ? cJSON_CreateObject() : g_steal_pointer(&value);
            cJSON_AddItemToObject(object, name, member);
            g_hash_table_insert(index, g_steal_pointer(&key), member);
        }
        if (!dot)
            break;
        if (cJSON_IsObject(member)) {
            object = member;
            path = dot + 1;
        } else {
            depth = depth_max; /* "a" has a value, so "a.b" stands beside it */
        }
    }
    cJSON_Delete(value);
}
