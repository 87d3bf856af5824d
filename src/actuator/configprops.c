/* The endpoint configprops: the settings in force, grouped by prefix as Spring groups its beans. */
#include "actuator/endpoints.h"

#include <string.h>

#include "base/units.h"

#define DEFAULT_KEYS "taskd.executors." DEFAULT_EXECUTOR "."
#define SPRING_PREFIX "spring.task.execution"

/* The default executor stands where a Spring user looks for it. */
static char *spring_key(const char *key)
{
    if (!g_str_has_prefix(key, DEFAULT_KEYS))
        return g_strdup(key);
    const char *name = key + strlen(DEFAULT_KEYS);
    const char *section = strcmp(name, "thread-name-prefix") == 0       ? "."
                          : g_str_has_prefix(name, "await-termination") ? ".shutdown."
                                                                        : ".pool.";
    return g_strconcat(SPRING_PREFIX, section, name, NULL);
}

/* "taskd.store" of "taskd.store.lease", but "server" of "server.ssl.certificate". */
static size_t prefix_length(const char *key)
{
    if (g_str_has_prefix(key, SPRING_PREFIX "."))
        return strlen(SPRING_PREFIX);
    const char *second_dot = g_str_has_prefix(key, "taskd.") ? strchr(key + strlen("taskd."), '.') : NULL;
    return second_dot ? (size_t)(second_dot - key) : strcspn(key, ".");
}

/* Only the last element, since the others are single words or names that users chose. */
static void make_camel_case(char *key)
{
    if (strstr(key, ".settings.") || strstr(key, ".env.") || g_str_has_prefix(key, "info.") ||
        g_str_has_prefix(key, "logging.level."))
        return;
    char *to = strrchr(key, '.');
    for (const char *from = to; *from; from++)
        *to++ = (char)(*from == '-' && from[1] ? g_ascii_toupper(*++from) : *from);
    *to = '\0';
}

static cJSON *iso_duration(int64_t ms)
{
    g_autoptr(GString) text = g_string_new("PT");
    char seconds[G_ASCII_DTOSTR_BUF_SIZE];
    if (ms >= 3600000)
        g_string_append_printf(text, "%" G_GINT64_FORMAT "H", ms / 3600000);
    if (ms / 60000 % 60)
        g_string_append_printf(text, "%dM", (int)(ms / 60000 % 60));
    if (ms % 60000 || !ms)
        g_string_append_printf(text, "%sS",
                               g_ascii_formatd(seconds, sizeof seconds, "%g", (double)(ms % 60000) / 1000));
    return cJSON_CreateString(text->str);
}

static cJSON *shown_value(const struct config_value *value, bool shown)
{
    int64_t ms;
    if (!shown)
        return cJSON_CreateString(CONFIG_MASK);
    bool has_unit = !cJSON_IsString(value->json) && value->text[strspn(value->text, G_CSET_DIGITS)];
    if (has_unit && duration_parse(value->text, BARE_ONLY_ZERO, &ms, NULL))
        return iso_duration(ms);
    return cJSON_Duplicate(value->json, true);
}

static void add_value(cJSON *beans, const struct config_value *value, const char *wanted_prefix, bool shown)
{
    g_autofree char *key = spring_key(value->key);
    size_t length = prefix_length(key);
    g_autofree char *prefix = g_strndup(key, length);
    if (!key[length] || !g_str_has_prefix(prefix, wanted_prefix))
        return;

    cJSON *bean = json_member(beans, prefix);
    if (!bean->child)
        json_add_text(bean, "prefix", prefix);
    cJSON *input = cJSON_CreateObject();
    if (strcmp(value->origin, "default") != 0) {
        cJSON_AddItemToObject(input, "value", shown_value(value, shown));
        json_add_text(input, "origin", value->origin);
    }
    make_camel_case(key);
    json_put_nested(json_member(bean, "properties"), key + length + 1, shown_value(value, shown));
    json_put_nested(json_member(bean, "inputs"), key + length + 1, input);
}

static void reply_beans(struct http_request *request, const char *prefix)
{
    const struct settings *settings = actuator_settings();
    const GPtrArray *values = actuator_daemon()->config()->values;
    bool shown = actuator_discloses(request, settings->management.configprops_values);
    cJSON *beans = cJSON_CreateObject();
    for (guint i = 0; i < values->len; i++)
        add_value(beans, values->pdata[i], prefix, shown);
    if (!beans->child) {
        cJSON_Delete(beans);
        http_reply_empty(request, 404);
        return;
    }
    cJSON *json = cJSON_CreateObject();
    json_put_nested(json, "contexts.application.beans", beans);
    reply_json(request, 200, json);
}

void get_configprops(struct http_request *request)
{
    reply_beans(request, "");
}

void get_configprops_prefix(struct http_request *request)
{
    reply_beans(request, http_path_part(request, 0));
}
