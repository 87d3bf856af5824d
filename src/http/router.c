#include "http/router.h"

#include <string.h>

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

static void search_tables(struct search *search, const struct target *target, const char *method,
                          bool is_private)
{
    search->target = target;
    search->method = method;
    search->settled = false;
    search->is_private = is_private;
    search->fewest_parts = ROUTE_PARTS_MAX;
    search->count = 0;
    for (size_t i = 0; i < table_count; i++) {
        if (is_private && tables[i]->private_prefix)
            search_table(search, tables[i], true);
        search_table(search, tables[i], false);
    }
}

bool router_find(const struct target *target, const char *method, bool is_private, struct match *match)
{
    struct search search;
    if (strcmp(method, "HEAD") == 0)
        method = "GET";
    search_tables(&search, target, method, is_private);
    for (size_t i = 0; i < search.count; i++) {
        if (strcmp(search.found[i].route->method, method) == 0) {
            *match = search.found[i];
            return true;
        }
    }
    return false;
}

char *router_list_methods(const struct target *target, bool is_private)
{
    struct search search;
    search_tables(&search, target, NULL, is_private);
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
