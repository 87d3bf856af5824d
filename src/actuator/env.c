/* The endpoint env: the keys as they were written, source by source. */
#include "actuator/endpoints.h"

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
    const struct config *config = actuator_daemon()->config();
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
