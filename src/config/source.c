#include "config/source.h"

#include "config/key.h"

#include <string.h>

void report_problem(struct reading *reading, bool is_error, const char *origin, const char *key,
                    const char *format, ...)
{
    GPtrArray *messages = is_error ? reading->config->errors : reading->config->warnings;
    if (reading->exhausted)
        return;
    if (messages->len == MESSAGES_MAX)
        g_ptr_array_add(messages, g_strdup("there are more; mend these first"));
    if (messages->len > MESSAGES_MAX)
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *cause = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *raw =
        g_strconcat(origin ? origin : "", origin ? ": " : "", key ? key : "", key ? ": " : "", cause, NULL);
    char *message = g_utf8_make_valid(raw, -1);
    for (char *at = message; *at; at++)
        if (g_ascii_iscntrl(*at))
            *at = ' ';
    if (g_ptr_array_find_with_equal_func(messages, message, g_str_equal, NULL))
        g_free(message);
    else
        g_ptr_array_add(messages, message);
}

bool reading_count(struct reading *reading, const char *origin, size_t bytes)
{
    reading->bytes += bytes;
    if (++reading->steps > STEPS_MAX || reading->bytes > TOTAL_BYTES_MAX ||
        reading->config->all_sources->len > SOURCES_MAX) {
        report_error(
            reading, origin, NULL,
            "the configuration is too large, with its aliases and placeholders expanded; keep it under "
            "%d documents, %d parts and %dMB",
            SOURCES_MAX, STEPS_MAX, TOTAL_BYTES_MAX >> 20);
        reading->exhausted = true;
    }
    return !reading->exhausted;
}

static void property_free(void *data)
{
    struct config_property *property = data;
    g_free(property->key);
    g_free(property->value);
    g_free(property->origin);
    g_free(property);
}

struct config_source *source_new(struct reading *reading, enum source_kind kind, const char *name)
{
    struct config_source *source = g_new(struct config_source, 1);
    *source = (struct config_source){
        .name = g_utf8_make_valid(name, -1),
        .kind = kind,
        .properties = g_ptr_array_new_with_free_func(property_free),
        .by_key = g_hash_table_new(g_str_hash, g_str_equal),
        .by_relaxed_key = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    g_ptr_array_add(reading->config->all_sources, source);
    return source;
}

void source_free(struct config_source *source)
{
    g_hash_table_unref(source->by_relaxed_key);
    g_hash_table_unref(source->by_key);
    g_ptr_array_unref(source->properties);
    g_free(source->name);
    g_free(source);
}

/* Text pasted from a web page brings these along. They look like indentation, or like nothing. */
static gunichar find_invisible(const char *key)
{
    for (; *key; key = g_utf8_next_char(key)) {
        gunichar c = g_utf8_get_char(key);
        if (c > 0x7f && (g_unichar_isspace(c) || c == 0x200b || c == 0xfeff))
            return c;
    }
    return 0;
}

static char *relax_variable(const char *name)
{
    return g_strdelimit(g_ascii_strdown(name, -1), ".-", '_');
}

struct config_property *source_add(struct reading *reading, struct config_source *source, const char *key,
                                   const char *value, const char *origin)
{
    if (!reading_count(reading, origin, strlen(key) + strlen(value) + strlen(origin)))
        return NULL;
    if (strlen(key) > CONFIG_KEY_MAX) {
        report_error(reading, origin, NULL, "the key is too long; keep it under %d bytes", CONFIG_KEY_MAX);
        return NULL;
    }
    gunichar invisible = source->kind == SOURCE_FILE ? find_invisible(key) : 0;
    if (invisible) {
        report_error(reading, origin, NULL,
                     "the key or its indentation holds the invisible character U+%04X; use plain spaces",
                     invisible);
        return NULL;
    }

    struct config_property *property = g_hash_table_lookup(source->by_key, key);
    if (!property) {
        property = g_new0(struct config_property, 1);
        property->key = g_strdup(key);
        g_ptr_array_add(source->properties, property);
        g_hash_table_insert(source->by_key, property->key, property);
        char *relaxed = source->kind == SOURCE_ENVIRONMENT ? relax_variable(key) : key_relax(key);
        if (g_hash_table_contains(source->by_relaxed_key, relaxed))
            g_free(relaxed);
        else
            g_hash_table_insert(source->by_relaxed_key, relaxed, property);
    }
    if (source->kind == SOURCE_FILE && property->value && !g_str_equal(property->value, value))
        report_warning(reading, origin, key, "%s sets this too, and this one wins; remove one",
                       property->origin);
    g_free(property->value);
    g_free(property->origin);
    property->value = g_strdup(value);
    property->origin = g_utf8_make_valid(origin, -1);
    return property;
}

static struct config_property *find_variable(const struct config_source *source, const char *key)
{
    g_autofree char *relaxed = key_relax(key);
    g_autoptr(GString) joined = g_string_new(g_strdelimit(relaxed, ".[", '_'));
    g_string_replace(joined, "]", "", 0);
    g_autofree char *separated = relax_variable(key);
    struct config_property *property = g_hash_table_lookup(source->by_relaxed_key, joined->str);
    return property ? property : g_hash_table_lookup(source->by_relaxed_key, separated);
}

struct config_property *source_find(const struct config_source *source, const char *key)
{
    struct config_property *property = g_hash_table_lookup(source->by_key, key);
    if (property)
        return property;
    if (key[strspn(key, "abcdefghijklmnopqrstuvwxyz0123456789-.[]")] == '\0') {
        if (source->kind == SOURCE_ENVIRONMENT)
            return find_variable(source, key);
        g_autofree char *relaxed = key_relax(key);
        return g_hash_table_lookup(source->by_relaxed_key, relaxed);
    }
    if (source->kind != SOURCE_ENVIRONMENT)
        return NULL;
    g_autofree char *variable = g_strdelimit(g_ascii_strup(key, -1), ".-", '_');
    return g_hash_table_lookup(source->by_key, variable);
}

struct config_property *config_find(const struct config *config, const char *key)
{
    struct config_property *property = NULL;
    for (unsigned i = 0; i < config->sources->len && !property; i++)
        property = source_find(config->sources->pdata[i], key);
    return property;
}

const char *config_property_shown(const struct config_property *property)
{
    return property->shown && !property->secret ? property->value : CONFIG_MASK;
}
