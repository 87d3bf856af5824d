#include "config/source.h"

#include <string.h>

struct expansion {
    struct reading *reading;
    const struct config_property *property; /* the one that errors name */
    enum resolve_as mode;
    GPtrArray *open; /* the properties being expanded, to notice a cycle */
};

#define refuse(expansion, ...) \
    (refuse_property((expansion)->reading, (expansion)->property, __VA_ARGS__), false)

/* The first `wanted` outside braces, or `end`. */
static const char *find_outside_braces(const char *at, const char *end, char wanted)
{
    for (int depth = 0; at < end && (depth || *at != wanted); at++)
        depth += (*at == '{') - (*at == '}');
    return at;
}

static bool append_random(const char *name, GString *out)
{
    if (g_str_equal(name, "random.uuid") || g_str_equal(name, "random.value")) {
        g_autofree char *uuid = g_uuid_string_random();
        for (const char *at = uuid; *at; at++)
            if (*at != '-' || g_str_equal(name, "random.uuid"))
                g_string_append_c(out, *at);
        return true;
    }
    g_auto(GStrv) parts =
        g_regex_split_simple("^random\\.(?:int|long)(?:[(\\[] *(?:(-?\\d{1,9}) *, *)?(-?\\d{1,9}) *[)\\]])?$",
                             name, G_REGEX_RAW, 0);
    if (*parts[0])
        return false;
    bool bounded = g_strv_length(parts) > 3;
    int low = bounded ? (int)g_ascii_strtoll(parts[1], NULL, 10) : 0;
    int high = bounded ? (int)g_ascii_strtoll(parts[2], NULL, 10) : G_MAXINT;
    if (low < high)
        g_string_append_printf(out, "%d", g_random_int_range(low, high));
    return low < high;
}

static bool expand(struct expansion *expansion, const char *at, const char *end, int depth, GString *out);

static bool expand_property(struct expansion *expansion, struct config_property *property, int depth,
                            GString *out)
{
    if (g_ptr_array_find(expansion->open, property, NULL))
        return refuse(expansion, "the placeholder ${%s} leads back to itself; give one key a plain value",
                      property->key);
    *(expansion->mode == RESOLVE_PLAIN ? &property->shown : &property->secret) = true;
    g_ptr_array_add(expansion->open, property);
    bool expanded = expand(expansion, property->value, property->value + strlen(property->value), depth, out);
    g_ptr_array_remove_index(expansion->open, expansion->open->len - 1);
    return expanded;
}

/* From `at` to `end` is what stands between the braces. */
static bool expand_placeholder(struct expansion *expansion, const char *at, const char *end, int depth,
                               GString *out)
{
    const char *colon = find_outside_braces(at, end, ':');
    g_autoptr(GString) name = g_string_new(NULL);
    if (!expand(expansion, at, colon, depth, name))
        return false;
    const GPtrArray *sources = expansion->reading->config->sources;
    if (!reading_count(expansion->reading, expansion->property->origin, name->len * sources->len))
        return false;
    struct config_property *property = config_find(expansion->reading->config, name->str);
    if (property)
        return expand_property(expansion, property, depth, out);
    if (g_str_has_prefix(name->str, "random.") && name->len < 50 && append_random(name->str, out))
        return true;
    if (colon < end)
        return expand(expansion, colon + 1, end, depth, out);
    int length = (int)MIN(colon - at, 100);
    return refuse(
        expansion,
        "the placeholder ${%.*s} has no value; set it, give a default as in ${%.*s:default}, or write "
        "\\${ for the characters themselves",
        length, at, length, at);
}

/* Whether the placeholder between `at` and `end` was meant for a shell, given the text from `start` on. */
static bool is_shell_syntax(const char *start, const char *at, const char *end)
{
    /* ${X:-a} ${X:?} ${X: -1} ${X:0:2}, and with a colon further on: ${X%:*} ${X[@]:1} ${1:2} ${X-a:b} */
    static const char operators[] = "^[\\w.-]+(:[-?=+]|: +-\\d|:-?\\d+:-?\\d+$|[%#/^,?=+]|\\[[@*])|"
                                    "^(\\d+|[@*#!].*)(:|$)|^[A-Z_0-9]+-.*:|^TASKD_(TASK|CONTEXT)_";
    g_autofree char *text = g_strndup(at, MIN((size_t)(end - at), CONFIG_KEY_MAX));
    if (g_regex_match_simple(operators, text, G_REGEX_RAW, 0))
        return true;
    /* A variable that the script itself has set, other than from this placeholder. */
    text[strspn(text, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_")] = '\0';
    if (!*text || !strchr(":}", at[strlen(text)]))
        return false;
    g_autofree char *assignment = g_strdup_printf(
        "(^|[\\s;&|(])(%1$s=(?![^\\s;]*\\$\\{%1$s[:}])[^;\\n&]*[;\\n&]|(for|read( +-\\w+)*) +%1$s\\b%2$s)",
        text, g_str_equal(text, "PWD") || g_str_equal(text, "OLDPWD") ? "|(cd|pushd)\\b.*[;\\n&]" : "");
    g_autofree char *script = g_strndup(start, (size_t)(at - start));
    return g_regex_match_simple(assignment, script, G_REGEX_RAW, 0);
}

static bool expand(struct expansion *expansion, const char *at, const char *end, int depth, GString *out)
{
    if (depth > NESTING_MAX)
        return refuse(expansion, "placeholders are nested too deeply; keep to %d levels", NESTING_MAX);
    if (!reading_count(expansion->reading, expansion->property->origin, (size_t)(end - at)))
        return false;
    for (const char *start = at; at < end;) {
        if (end - at >= 3 && memcmp(at, "\\${", 3) == 0) {
            g_string_append(out, "${");
            at += 3;
        } else if (end - at >= 2 && memcmp(at, "${", 2) == 0) {
            const char *close = find_outside_braces(at + 2, end, '}');
            if (close == end)
                return refuse(expansion, "a placeholder is not closed; add the }, or write \\${ for the "
                                         "characters themselves");
            if (expansion->mode == RESOLVE_COMMAND &&
                (!reading_count(expansion->reading, expansion->property->origin, (size_t)(at - start)) ||
                 is_shell_syntax(start, at + 2, close)))
                return refuse(
                    expansion,
                    "${%.*s...} looks meant for the shell, but taskd would replace it first; write \\${ to "
                    "pass it on (\\\\${ in double quotes), or ${NAME:default} for taskd's own",
                    (int)MIN(strcspn(at + 2, ":}"), 100), at + 2);
            if (!expand_placeholder(expansion, at + 2, close, depth + 1, out))
                return false;
            at = close + 1;
        } else {
            g_string_append_c(out, *at++);
        }
    }
    return true;
}

char *resolve_property(struct reading *reading, struct config_property *property, enum resolve_as mode)
{
    g_autoptr(GPtrArray) open = g_ptr_array_new();
    struct expansion expansion = {reading, property, mode, open};
    GString *out = g_string_new(NULL);
    bool resolved = expand_property(&expansion, property, 0, out) &&
                    (g_utf8_validate(out->str, -1, NULL) ||
                     refuse(&expansion, "the value is not UTF-8; write it in that encoding"));
    return g_string_free(out, !resolved);
}

void split_list(const char *text, GPtrArray *items)
{
    g_autofree char *copy = g_strdup(text);
    for (char *rest = copy; rest && items->len <= NAMES_MAX;) {
        const char *item = g_strstrip(strsep(&rest, ","));
        if (*item)
            g_ptr_array_add(items, g_strdup(item));
    }
}

static struct config_property *find_item(const struct config_source *source, const char *key, unsigned index)
{
    g_autofree char *indexed = g_strdup_printf("%s[%u]", key, index);
    return source_find(source, indexed);
}

GPtrArray *resolve_list(struct reading *reading, const struct config_source *source, const char *key,
                        const struct config_property **first)
{
    struct config_property *whole = source_find(source, key);
    struct config_property *property = whole ? whole : find_item(source, key, 0);
    if (!property)
        return NULL;
    *first = property;
    GPtrArray *items = g_ptr_array_new_with_free_func(g_free);
    for (unsigned next = 1; property; property = whole ? NULL : find_item(source, key, next++)) {
        g_autofree char *text = resolve_property(reading, property, RESOLVE_PLAIN);
        if (text)
            split_list(text, items);
    }
    if (items->len > SOURCES_MAX) {
        report_error(reading, (*first)->origin, key, "the list is too long; keep to %d items", SOURCES_MAX);
        g_ptr_array_set_size(items, 0);
    }
    return items;
}

GPtrArray *resolve_strongest_list(struct reading *reading, const char *key,
                                  const struct config_property **first)
{
    const GPtrArray *sources = reading->config->sources;
    GPtrArray *items = NULL;
    for (unsigned i = 0; i < sources->len && !items; i++)
        items = resolve_list(reading, sources->pdata[i], key, first);
    return items;
}
