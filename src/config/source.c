#include "config/source.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"

/* Keys and Spring's relaxed spelling of them. */

bool key_is_index(const char *element)
{
    if (*element != '[')
        return false;
    size_t digits = strspn(element + 1, "0123456789");
    return digits && element[digits + 1] == ']';
}

GStrv key_split(const char *key)
{
    GPtrArray *elements = g_ptr_array_new();
    for (const char *at = key; *at;) {
        const char *close = *at == '[' ? strchr(at, ']') : NULL;
        size_t length = close ? (size_t)(close - at) + 1 : strcspn(at + 1, ".[") + 1;
        if (*at == '.')
            length = 1;
        else if (close && !key_is_index(at))
            g_ptr_array_add(elements, g_strndup(at + 1, length - 2));
        else
            g_ptr_array_add(elements, g_strndup(at, length));
        at += length;
    }
    g_ptr_array_add(elements, NULL);
    return (GStrv)g_ptr_array_free(elements, false);
}

char *key_join(char *const *elements, unsigned count)
{
    GString *key = g_string_new(NULL);
    for (unsigned i = 0; i < count && elements[i]; i++) {
        if (i && !key_is_index(elements[i]))
            g_string_append_c(key, '.');
        g_string_append(key, elements[i]);
    }
    return g_string_free(key, false);
}

char *word_relax(const char *word)
{
    char *relaxed = g_malloc(strlen(word) + 1);
    char *end = relaxed;
    for (; *word; word++)
        if (*word != '-' && *word != '_')
            *end++ = g_ascii_tolower(*word);
    *end = '\0';
    return relaxed;
}

/* word_relax for a whole key. */
static char *key_relax(const char *key)
{
    g_auto(GStrv) elements = key_split(key);
    g_autofree char *joined = key_join(elements, G_MAXUINT);
    return word_relax(joined);
}

int compare_texts(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

bool texts_contain(const GPtrArray *texts, const char *text)
{
    return g_ptr_array_find_with_equal_func((GPtrArray *)texts, text, g_str_equal, NULL);
}

void texts_add_once(GPtrArray *texts, char *text)
{
    if (texts_contain(texts, text))
        g_free(text);
    else
        g_ptr_array_add(texts, text);
}

/* Sources, and the problems of a reading. */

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
    texts_add_once(messages, message);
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
    return g_hash_table_lookup(source->by_relaxed_key, joined->str)
               ?: g_hash_table_lookup(source->by_relaxed_key, separated);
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

/* The two sources that come with the process: its arguments and its environment. */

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

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static bool check_file(const char *path, GError **error)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return error_set(error, ERROR_INVALID, "%s: cannot be read: %s; check the path and its permissions",
                         path, g_strerror(errno));
    if (!S_ISREG(status.st_mode))
        return error_set(error, ERROR_INVALID, "%s: this is not a regular file; name one", path);
    return status.st_size <= FILE_BYTES_MAX ||
           error_set(error, ERROR_INVALID, "%s: the file is too large; keep it under %dMB", path,
                     FILE_BYTES_MAX >> 20);
}

char *read_text_file(const char *path, GError **error)
{
    g_autofree char *text = NULL;
    g_autoptr(GError) cause = NULL;
    size_t size;
    if (!check_file(path, error))
        return NULL;
    if (!g_file_get_contents(path, &text, &size, &cause)) {
        error_set(error, ERROR_INVALID, "%s: %s; let taskd's user read it", path, cause->message);
        return NULL;
    }
    const char *end;
    if (!g_utf8_validate_len(text, size, &end)) {
        unsigned line = 1;
        for (const char *at = text; at < end; at++)
            line += *at == '\n';
        error_set(error, ERROR_INVALID, "%s:%u: this is not UTF-8 text; save the file as UTF-8", path, line);
        return NULL;
    }
    return g_strdup(text + (g_str_has_prefix(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0));
}
