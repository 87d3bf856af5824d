/* The endpoint env: the keys as they were written, source by source. */
#include "actuator/endpoints.h"

/* A pattern runs on the loop's thread, so it may not backtrack for long. */
#define PATTERN_LIMIT "(*LIMIT_MATCH=10000)"

static const char *shown_value(const struct http_request *request, const struct config_property *property)
{
    bool shown = actuator_discloses(request, actuator_settings()->management.env_values);
    return shown ? config_property_shown(property) : CONFIG_MASK;
}

static void add_property(cJSON *parent, const char *name, const struct http_request *request,
                         const struct config_property *property)
{
    cJSON *json = cJSON_AddObjectToObject(parent, name);
    json_add_text(json, "value", shown_value(request, property));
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

void get_env(struct http_request *request)
{
    const char *pattern = http_option(request, "pattern");
    g_autofree char *limited = g_strconcat(PATTERN_LIMIT, pattern, NULL);
    g_autoptr(GRegex) regex = g_regex_new(limited, 0, 0, NULL);
    if (!regex) {
        http_reply_problem(request, 400, "The pattern \"%s\" is not a regular expression.", pattern);
        return;
    }

    const struct config *config = actuator_daemon()->config();
    cJSON *json = cJSON_CreateObject();
    cJSON *sources = add_frame(json, config);
    for (guint i = 0; i < config->sources->len; i++) {
        const struct config_source *source = config->sources->pdata[i];
        cJSON *properties = cJSON_AddObjectToObject(add_source(sources, source), "properties");
        for (guint k = 0; k < source->properties->len; k++) {
            const struct config_property *property = source->properties->pdata[k];
            g_autofree char *key = g_utf8_make_valid(property->key, -1);
            if (g_regex_match(regex, key, 0, NULL))
                add_property(properties, key, request, property);
        }
    }
    reply_json(request, 200, json);
}

void get_env_key(struct http_request *request)
{
    const struct config *config = actuator_daemon()->config();
    cJSON *json = cJSON_CreateObject();
    cJSON *sources = add_frame(json, config);
    cJSON *winner = NULL;
    for (guint i = 0; i < config->sources->len; i++) {
        const struct config_source *source = config->sources->pdata[i];
        const struct config_property *property = config_source_find(source, http_path_part(request, 0));
        cJSON *entry = add_source(sources, source);
        if (!property)
            continue;
        add_property(entry, "property", request, property);
        if (!winner) {
            winner = cJSON_AddObjectToObject(json, "property");
            json_add_text(winner, "source", source->name);
            json_add_text(winner, "value", shown_value(request, property));
        }
    }
    if (winner) {
        reply_json(request, 200, json);
    } else {
        cJSON_Delete(json);
        http_reply_empty(request, 404);
    }
}
