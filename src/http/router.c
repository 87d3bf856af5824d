#include "http/router.h"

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

/* An option such as "context.NAME" stands for every name that starts with "context.". */
static bool is_of_family(const struct route_option *option, const char *name)
{
    return g_str_has_suffix(option->name, ".NAME") &&
           strncmp(option->name, name, strlen(option->name) - strlen("NAME")) == 0;
}

static bool has_family(const struct route_option *options, const char *name)
{
    while (options->name && !is_of_family(options, name))
        options++;
    return options->name != NULL;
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
            if (!ignore_unknown && !has_family(options, pair->name))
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

#define TABLES_MAX 32

static const struct route_table *tables[TABLES_MAX];
static size_t table_count;

void http_add_routes(const struct route_table *table)
{
    INVARIANT(table_count < TABLES_MAX);
    for (const struct route *route = table->routes; route < table->routes + table->count; route++)
        for (size_t i = 0; route->options && route->options[i].name; i++)
            INVARIANT(i < ROUTE_OPTIONS_MAX);
    tables[table_count++] = table;
}

void http_remove_routes(const struct route_table *table)
{
    size_t kept = 0;
    for (size_t i = 0; i < table_count; i++)
        if (tables[i] != table)
            tables[kept++] = tables[i];
    table_count = kept;
}

static bool exists(const struct route_table *table, const struct route *route, bool is_private)
{
    return is_private || !table->is_exposed || table->is_exposed(route);
}

/* How far a pattern has got along the path. */
struct walk {
    size_t at;
    size_t part_count;
    const char *parts[ROUTE_PARTS_MAX];
};

static bool advance(struct walk *walk, const char *pattern, const struct target *target)
{
    while (pattern && *pattern) {
        if (walk->at == target->segment_count)
            return false;
        const char *segment = target->segments[walk->at++];
        if (*++pattern == '{') {
            if (!*segment || walk->part_count == ROUTE_PARTS_MAX)
                return false;
            walk->parts[walk->part_count++] = segment;
            pattern = strchrnul(pattern, '/');
            continue;
        }
        for (; *pattern && *pattern != '/'; pattern++, segment++)
            if (*pattern != *segment)
                return false;
        if (*segment)
            return false;
    }
    return true;
}

/* The routes of the best fitting path: the one with the fewest {names}. */
struct search {
    const struct target *target;
    bool is_private;
    const char *method; /* NULL to find all */
    bool settled;       /* on a path with no {names}, which no other route can beat */
    size_t fewest_parts;
    size_t count;
    struct match found[8];
};

static void search_table(struct search *search, const struct route_table *table, bool under_private_prefix)
{
    struct walk start = {0};
    if (search->settled ||
        !advance(&start, under_private_prefix ? table->private_prefix : table->prefix, search->target))
        return;
    for (const struct route *route = table->routes; route < table->routes + table->count; route++) {
        struct walk walk = start;
        if (!advance(&walk, route->path, search->target) || walk.at != search->target->segment_count ||
            walk.part_count > search->fewest_parts || !exists(table, route, search->is_private))
            continue;
        if (walk.part_count < search->fewest_parts)
            search->count = 0;
        search->fewest_parts = walk.part_count;
        if (search->count == G_N_ELEMENTS(search->found))
            continue;
        struct match *match = &search->found[search->count++];
        *match = (struct match){table, route, under_private_prefix, {0}};
        memcpy((void *)match->parts, (void *)walk.parts, sizeof walk.parts);
        if ((search->settled = !walk.part_count && g_strcmp0(route->method, search->method) == 0))
            return;
    }
}

static void search_tables(struct search *search)
{
    search->fewest_parts = ROUTE_PARTS_MAX;
    for (size_t i = 0; i < table_count; i++) {
        if (search->is_private && tables[i]->private_prefix)
            search_table(search, tables[i], true);
        search_table(search, tables[i], false);
    }
}

bool router_find(const struct target *target, const char *method, bool is_private, struct match *match)
{
    struct search search = {target, is_private, .method = strcmp(method, "HEAD") == 0 ? "GET" : method};
    search_tables(&search);
    for (size_t i = 0; i < search.count; i++) {
        if (strcmp(search.found[i].route->method, search.method) == 0) {
            *match = search.found[i];
            return true;
        }
    }
    return false;
}

char *router_list_methods(const struct target *target, bool is_private)
{
    struct search search = {target, is_private, .method = NULL};
    search_tables(&search);
    if (!search.count)
        return NULL;
    GString *methods = g_string_new(NULL);
    for (size_t i = 0; i < search.count; i++) {
        const char *method = search.found[i].route->method;
        if (!strstr(methods->str, method))
            g_string_append_printf(methods, "%s, %s", method, strcmp(method, "GET") == 0 ? "HEAD, " : "");
    }
    return g_string_free(g_string_append(methods, "OPTIONS"), false);
}

void router_each(bool is_private,
                 void (*visit)(const struct route_table *, const struct route *, void *context),
                 void *context)
{
    for (size_t i = 0; i < table_count; i++)
        for (size_t j = 0; j < tables[i]->count; j++)
            if (exists(tables[i], &tables[i]->routes[j], is_private))
                visit(tables[i], &tables[i]->routes[j], context);
}
