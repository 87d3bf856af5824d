#include "http/target.h"

#include <string.h>

#include "base/error.h"

static bool decode(char *text, GError **error)
{
    if (strchr(text, '%')) {
        g_autofree char *decoded = g_uri_unescape_string(text, NULL);
        if (!decoded)
            return error_set(error, ERROR_INVALID,
                             "the URL has a bad escape or an escaped NUL; write a percent sign as %%25");
        memcpy(text, decoded, strlen(decoded) + 1);
    }
    return g_utf8_validate(text, -1, NULL) ||
           error_set(error, ERROR_INVALID, "the URL is not UTF-8; send other bytes in the body");
}

static bool parse_path(struct target *target, char *path, GError **error)
{
    if (*path++ != '/')
        return error_set(error, ERROR_INVALID, "the request's path must start with a slash");
    while (path) {
        char *segment = strsep(&path, "/");
        if (target->segment_count == TARGET_SEGMENTS_MAX)
            return error_set(error, ERROR_NOT_FOUND, "no path is that deep; /openapi.json lists the routes");
        if (!decode(segment, error))
            return false;
        target->segments[target->segment_count++] = segment;
    }
    return true;
}

static bool parse_query(struct target *target, char *query, GError **error)
{
    for (char *plus = query; plus && (plus = strchr(plus, '+'));)
        *plus = ' ';
    while (query) {
        char *value = strsep(&query, "&");
        if (!*value)
            continue;
        char *name = strsep(&value, "=");
        if (target->pair_count == TARGET_PAIRS_MAX)
            return error_set(error, ERROR_INVALID, "the query has more than %d options; send fewer",
                             TARGET_PAIRS_MAX);
        if (!decode(name, error) || (value && !decode(value, error)))
            return false;
        target->pairs[target->pair_count++] = (struct target_pair){name, value ? value : ""};
    }
    return true;
}

bool target_take_host(char **text, const char **host, GError **error)
{
    char *start = *text;
    if (g_ascii_strncasecmp(start, "http://", 7) != 0 && g_ascii_strncasecmp(start, "https://", 8) != 0)
        return true;
    const char *authority = strstr(start, "//") + 2;
    size_t length = strcspn(authority, "/?");
    if (!length || memchr(authority, '@', length))
        return error_set(error, ERROR_INVALID,
                         "an absolute URL needs a host and no user; send credentials as Authorization");
    *text = (char *)authority + length;
    /* The scheme's place gives room for the host's NUL, and for the slash of an empty path. */
    *host = memmove(start, authority, length);
    start[length] = '\0';
    if (**text != '/')
        *--*text = '/';
    return true;
}

bool target_parse(struct target *target, char *text, GError **error)
{
    target->segment_count = target->pair_count = 0;
    char *path = strsep(&text, "?");
    return parse_path(target, path, error) && parse_query(target, text, error);
}

static bool refuse_unknown(const char *name, const struct route_option *options, GError **error)
{
    g_autoptr(GString) known = g_string_new(NULL);
    for (; options->name; options++)
        g_string_append_printf(known, "%s%s", known->len ? ", " : "", options->name);
    return error_set(error, ERROR_INVALID, "unknown option \"%s\"; this route takes %s", name,
                     known->len ? known->str : "none");
}

bool target_match_options(const struct target *target, const struct route_option *options,
                          bool ignore_unknown, const char *values[ROUTE_OPTIONS_MAX], GError **error)
{
    static const struct route_option none[] = {{0}};
    options = options ? options : none;
    memset((void *)values, 0, ROUTE_OPTIONS_MAX * sizeof *values);

    for (const struct target_pair *pair = target->pairs; pair < target->pairs + target->pair_count; pair++) {
        size_t i = 0;
        while (options[i].name && strcmp(options[i].name, pair->name) != 0)
            i++;
        if (!options[i].name) {
            if (!ignore_unknown)
                return refuse_unknown(pair->name, options, error);
        } else if (!values[i]) {
            values[i] = pair->value;
        } else if (!options[i].repeatable) {
            return error_set(error, ERROR_INVALID, "the option \"%s\" is given twice; give it once",
                             pair->name);
        }
    }
    for (size_t i = 0; options[i].name; i++)
        if (options[i].required && !values[i])
            return error_set(error, ERROR_INVALID, "the option \"%s\" is missing; add ?%s=... to the URL",
                             options[i].name, options[i].name);
    return true;
}
