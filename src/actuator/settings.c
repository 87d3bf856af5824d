#include <string.h>

#include "actuator/endpoints.h"
#include "config/value.h"

/* The endpoint env: the keys as they were written, source by source. */

/* A pattern may not keep a helper thread backtracking. */
#define PATTERN_LIMIT "(*LIMIT_MATCH=10000)"

static bool shows_values(const struct http_request *request)
{
    return actuator_discloses(request, actuator_settings()->management.env_values);
}

static void add_property(cJSON *parent, const char *name, const struct config_property *property, bool shown)
{
    cJSON *json = cJSON_AddObjectToObject(parent, name);
    json_add_text(json, "value", shown ? config_property_shown(property) : CONFIG_MASK);
    json_add_text(json, "origin", property->origin);
}

/* Returns the array for the sources. */
static cJSON *add_frame(cJSON *json, const struct config *config)
{
    json_add_texts(json, "activeProfiles", (const char *const *)config->profiles->pdata,
                   config->profiles->len);
    json_add_texts(json, "defaultProfiles", (const char *const[]){"default"}, 1);
    return cJSON_AddArrayToObject(json, "propertySources");
}

static cJSON *add_source(cJSON *sources, const struct config_source *source)
{
    cJSON *json = json_append_object(sources);
    json_add_text(json, "name", source->name);
    return json;
}

static GString *write_env(const struct report *report)
{
    g_autoptr(GRegex) regex = report->input;
    const struct config *config = report->config;
    cJSON *json = cJSON_CreateObject();
    cJSON *sources = add_frame(json, config);
    for (guint i = 0; i < config->sources->len; i++) {
        const struct config_source *source = config->sources->pdata[i];
        cJSON *properties = cJSON_AddObjectToObject(add_source(sources, source), "properties");
        for (guint k = 0; k < source->properties->len; k++) {
            const struct config_property *property = source->properties->pdata[k];
            g_autofree char *key = g_utf8_make_valid(property->key, -1);
            if (g_regex_match(regex, key, 0, NULL))
                add_property(properties, key, property, report->shows_values);
        }
    }
    return json_print(json);
}

void get_env(struct http_request *request)
{
    const char *pattern = http_option(request, "pattern");
    g_autofree char *limited = g_strconcat(PATTERN_LIMIT, pattern, NULL);
    GRegex *regex = g_regex_new(limited, 0, 0, NULL);
    if (regex)
        reply_report(request, (struct report){write_env, regex, .shows_values = shows_values(request)});
    else
        http_reply_problem(request, 400, "The pattern \"%s\" is not a regular expression.", pattern);
}

void get_env_key(struct http_request *request)
{
    const struct config *config = actuator_daemon->config();
    const char *key = http_path_part(request, 0);
    const struct config_property *strongest = config_find(config, key);
    if (!strongest) {
        http_reply_empty(request, 404);
        return;
    }
    cJSON *json = cJSON_CreateObject();
    cJSON *sources = add_frame(json, config);
    for (guint i = 0; i < config->sources->len; i++) {
        const struct config_source *source = config->sources->pdata[i];
        const struct config_property *property = source_find(source, key);
        cJSON *entry = add_source(sources, source);
        if (property)
            add_property(entry, "property", property, shows_values(request));
        if (property == strongest) {
            cJSON *winner = cJSON_AddObjectToObject(json, "property");
            json_add_text(winner, "source", source->name);
            json_add_text(winner, "value",
                          shows_values(request) ? config_property_shown(property) : CONFIG_MASK);
        }
    }
    reply_json(request, 200, json);
}

/* The endpoint configprops: the settings in force, grouped by prefix as Spring groups its beans. */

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

char *make_camel_case(char *word)
{
    char *to = word;
    for (const char *from = word; *from; from++)
        *to++ = (char)(*from == '-' && from[1] ? g_ascii_toupper(*++from) : *from);
    *to = '\0';
    return word;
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
    if (!shown)
        return cJSON_CreateString(CONFIG_MASK);
    if (value->field->kind == KIND_DURATION)
        return iso_duration(*(const int64_t *)value->member);
    return value_json(value->field, value->member);
}

static void add_value(GHashTable *index, cJSON *beans, const struct config_value *value,
                      const char *wanted_prefix, bool shown)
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
    if (value->field->key) /* a map's entry has none, and keeps its user's spelling */
        make_camel_case(strrchr(key, '.'));
    json_put_nested(index, json_member(bean, "properties"), key + length + 1, shown_value(value, shown));
    json_put_nested(index, json_member(bean, "inputs"), key + length + 1, input);
}

static GString *write_beans(const struct report *report)
{
    g_autofree char *prefix = report->input;
    g_autoptr(GHashTable) index = json_index_new();
    const GArray *values = report->config->values;
    cJSON *json = cJSON_CreateObject();
    cJSON *beans = json_member(json_member(json_member(json, "contexts"), "application"), "beans");
    for (guint i = 0; i < values->len; i++)
        add_value(index, beans, &g_array_index(values, struct config_value, i), prefix, report->shows_values);
    if (beans->child)
        return json_print(json);
    cJSON_Delete(json);
    return NULL;
}

void get_configprops(struct http_request *request)
{
    char *prefix = g_strdup(strchr(http_route(request)->path, '{') ? http_path_part(request, 0) : "");
    bool shown = actuator_discloses(request, actuator_settings()->management.configprops_values);
    reply_report(request, (struct report){write_beans, prefix, .shows_values = shown});
}
