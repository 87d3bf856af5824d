/* The two sources that come with the process: its arguments and its environment. */
#include "config/source.h"

#include <string.h>

static void add_argument(struct reading *reading, struct config_source *source, const char *argument)
{
    const char *value = strchr(argument, '=') + 1;
    g_autofree char *name = g_strndup(argument + 2, (size_t)(value - 1 - (argument + 2)));
    const char *key = g_str_equal(name, "config") ? "spring.config.location" : name;
    const struct config_property *earlier = g_hash_table_lookup(source->by_key, key);
    g_autofree char *joined = earlier ? g_strconcat(earlier->value, ",", value, NULL) : g_strdup(value);
    g_autofree char *origin = g_strconcat("argument --", name, NULL);
    if (!*value && g_str_equal(key, "spring.config.location"))
        report_error(reading, origin, NULL, "the path is missing; name a file or a folder");
    else if (!g_utf8_validate(name, -1, NULL))
        report_error(reading, origin, NULL, "this is not UTF-8; write it in that encoding");
    else
        source_add(reading, source, key, joined, origin);
}

void read_arguments(struct reading *reading, char *const *arguments)
{
    struct config_source *source = source_new(reading, SOURCE_ARGUMENTS, "commandLineArgs");
    g_ptr_array_add(reading->config->sources, source);
    for (; arguments && *arguments; arguments++)
        add_argument(reading, source, *arguments);
}

/* JSON is YAML, near enough. It ranks between the arguments and the environment. */
static void read_application_json(struct reading *reading)
{
    struct config_property *json = config_find(reading->config, "spring.application.json");
    if (!json)
        return;
    json->secret = true;
    g_autofree char *text = g_utf8_make_valid(json->value, -1);
    g_autoptr(GPtrArray) documents = g_ptr_array_new();
    read_yaml(reading, json->key, text, documents);
    for (unsigned i = 0; i < documents->len; i++) {
        struct config_source *document = documents->pdata[i];
        g_free(document->name);
        document->name = g_strdup("spring.application.json");
        g_ptr_array_insert(reading->config->sources, 1, document);
    }
}

void read_environment(struct reading *reading, char *const *environment)
{
    struct config_source *source = source_new(reading, SOURCE_ENVIRONMENT, "systemEnvironment");
    g_ptr_array_add(reading->config->sources, source);
    for (; environment && *environment; environment++) {
        const char *equals = strchr(*environment, '=');
        if (!equals || equals - *environment > CONFIG_KEY_MAX)
            continue;
        g_autofree char *name = g_utf8_make_valid(*environment, equals - *environment);
        g_autofree char *origin = g_strconcat("environment variable ", name, NULL);
        source_add(reading, source, name, equals + 1, origin);
    }
    read_application_json(reading);
}
