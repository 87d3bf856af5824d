/* The OpenAPI description, made from the route tables. */
#include <microhttpd.h>
#include <string.h>

#include "http/request.h"
#include "http/router.h"

static const char skeleton[] = JSON_TEXT({
    "openapi" : "3.0.3",
    "info" : {"title" : "taskd", "description" : "Spring's thread pools as a service."},
    "paths" : {},
    "components" : {
        "securitySchemes" : {
            "bearer" : {"type" : "http", "scheme" : "bearer"},
            "basic" : {"type" : "http", "scheme" : "basic"}
        },
        "schemas" : {
            "Problem" : {
                "type" : "object",
                "required" : [ "title", "status", "detail" ],
                "properties" : {
                    "type" : {"type" : "string"},
                    "title" : {"type" : "string"},
                    "status" : {"type" : "integer"},
                    "detail" : {"type" : "string"},
                    "onRejected" : {"type" : "boolean"},
                    "duplicate" : {"type" : "boolean"}
                }
            }
        }
    }
});

static const struct {
    const char *name;
    const char *description;
} audiences[AUDIENCE_COUNT] = {
    [FOR_ADMINS] = {"admins", "For admin tokens and trusted local users."},
    [FOR_APPS] = {"apps", "For admin tokens, trusted local users, and app tokens on what is their own."},
    [FOR_SUBMITTERS] = {"submitters", "For submit, app and admin tokens and trusted local users."},
    [FOR_FOLLOWERS] = {"followers", "For every token and trusted local users."},
    [FOR_READERS] = {"readers", "For read and admin tokens and trusted local users."},
    [FOR_MONITORS] = {"monitors", "For read and admin tokens and every local user."},
    [FOR_VISITORS] = {"visitors", "For every token, and anyone whose Host header names this machine."},
    [FOR_ANYONE] = {"anyone", "For anyone."},
};

/* The member of that name, made if it is missing. */
static cJSON *object_in(cJSON *parent, const char *name)
{
    cJSON *member = cJSON_GetObjectItemCaseSensitive(parent, name);
    return member ? member : cJSON_AddObjectToObject(parent, name);
}

static cJSON *add_parameter(cJSON *parameters, const char *name, const char *place, bool required)
{
    cJSON *parameter = cJSON_CreateObject();
    cJSON_AddStringToObject(parameter, "name", name);
    cJSON_AddStringToObject(parameter, "in", place);
    cJSON_AddBoolToObject(parameter, "required", required);
    cJSON_AddItemToArray(parameters, parameter);
    return parameter;
}

static void describe_options(cJSON *parameters, const struct route_option *option, const char *place)
{
    static const char *const schemas[] = {
        [OPTION_TEXT] = JSON_TEXT({"type" : "string"}),
        [OPTION_INTEGER] = JSON_TEXT({"type" : "integer", "format" : "int32"}),
        [OPTION_DURATION] = JSON_TEXT({"type" : "string", "format" : "duration-with-unit", "example" : "1s"}),
        [OPTION_INSTANT] = JSON_TEXT({"type" : "string", "format" : "date-time"}),
    };
    for (; option && option->name; option++) {
        cJSON *parameter = add_parameter(parameters, option->name, place, option->required);
        cJSON_AddStringToObject(parameter, "description", option->summary);
        cJSON *schema = cJSON_Parse(schemas[option->kind]);
        if (option->repeatable) {
            cJSON_AddStringToObject(object_in(parameter, "schema"), "type", "array");
            cJSON_AddItemToObject(object_in(parameter, "schema"), "items", schema);
        } else {
            cJSON_AddItemToObject(parameter, "schema", schema);
        }
    }
}

static void describe_parameters(cJSON *operation, const struct route *route)
{
    cJSON *parameters = cJSON_AddArrayToObject(operation, "parameters");
    for (const char *brace = route->path; (brace = strchr(brace, '{')); brace++) {
        g_autofree char *name = g_strndup(brace + 1, strcspn(brace + 1, "}"));
        cJSON_AddStringToObject(object_in(add_parameter(parameters, name, "path", true), "schema"), "type",
                                "string");
    }
    describe_options(parameters, route->options, "query");
    describe_options(parameters, route->headers, "header");
}

static void describe_content(cJSON *owner, const char *media, const char *schema_name)
{
    cJSON *schema = object_in(object_in(object_in(owner, "content"), media), "schema");
    if (schema_name) {
        g_autofree char *reference = g_strconcat("#/components/schemas/", schema_name, NULL);
        cJSON_AddStringToObject(schema, "$ref", reference);
    } else if (strstr(media, "json")) {
        cJSON_AddStringToObject(schema, "type", "object");
    } else {
        cJSON_AddStringToObject(schema, "type", "string");
        if (strcmp(media, MEDIA_BYTES) == 0)
            cJSON_AddStringToObject(schema, "format", "binary");
    }
}

static void describe_response(cJSON *responses, const char *code, const struct route *route)
{
    if (cJSON_GetObjectItemCaseSensitive(responses, code))
        return;
    unsigned status = (unsigned)g_ascii_strtoull(code, NULL, 10);
    cJSON *response = cJSON_AddObjectToObject(responses, code);
    cJSON_AddStringToObject(response, "description", MHD_get_reason_phrase_for(status));
    if (status >= 400)
        describe_content(response, MEDIA_PROBLEM, "Problem");
    /* Health alone gives its usual answer under an error's status. */
    if (status == 204 || status == 304 || (status >= 400 && (status != 503 || route->audience != FOR_ANYONE)))
        return;
    g_auto(GStrv) types = g_strsplit(route->media ? route->media : MEDIA_JSON, " ", -1);
    for (char **type = types; *type; type++) {
        (*type)[strcspn(*type, ";")] = '\0';
        if (strchr(*type, '/') && !cJSON_GetObjectItemCaseSensitive(object_in(response, "content"), *type))
            describe_content(response, *type, route->schema);
    }
}

static void describe_responses(cJSON *operation, const struct route_table *table, const struct route *route)
{
    g_autofree char *all =
        g_strconcat(route->statuses ? route->statuses : "200", route->audience == FOR_ANYONE ? "" : " 401",
                    " 400 403 404 413 414 415 431 503", NULL);
    g_auto(GStrv) codes = g_strsplit(all, " ", -1);
    for (char **code = codes; *code; code++)
        describe_response(object_in(operation, "responses"), *code, route);
    if (table->has_empty_404s)
        cJSON_DeleteItemFromObjectCaseSensitive(object_in(object_in(operation, "responses"), "404"),
                                                "content");
}

/* Such as "getTasksIdResult". */
static char *name_operation(const char *method, const char *path)
{
    GString *name = g_string_ascii_down(g_string_new(method));
    for (const char *at = path + 1; *at; at++)
        if (g_ascii_isalnum(*at))
            g_string_append_c(name, g_ascii_isalnum(at[-1]) ? *at : g_ascii_toupper(*at));
    return g_string_free(name, false);
}

static void add_schemas(cJSON *document, const struct route_table *table)
{
    cJSON *all = object_in(object_in(document, "components"), "schemas");
    cJSON *own = cJSON_Parse(table->schemas);
    INVARIANT(own);
    const cJSON *schema;
    cJSON_ArrayForEach (schema, own)
        if (!cJSON_GetObjectItemCaseSensitive(all, schema->string))
            cJSON_AddItemToObject(all, schema->string, cJSON_Duplicate(schema, true));
    cJSON_Delete(own);
}

struct description {
    cJSON *document;
    const struct route_table *last_table;
};

static void describe_route(const struct route_table *table, const struct route *route, void *context)
{
    struct description *description = context;
    if (table != description->last_table && table->schemas)
        add_schemas(description->document, table);
    description->last_table = table;

    g_autofree char *path = g_strconcat(table->prefix ? table->prefix : "", route->path, NULL);
    if (!*path)
        return;
    g_autofree char *method = g_ascii_strdown(route->method, -1);
    g_autofree char *name = name_operation(method, path);
    cJSON *operation = object_in(object_in(object_in(description->document, "paths"), path), method);
    if (operation->child)
        return; /* an earlier table has the path, here as in the router */
    cJSON_AddStringToObject(operation, "operationId", name);
    if (table->name)
        cJSON_AddItemToObject(operation, "tags", cJSON_CreateStringArray(&table->name, 1));
    cJSON_AddStringToObject(operation, "summary", route->summary);
    cJSON_AddStringToObject(operation, "description", audiences[route->audience].description);
    cJSON_AddStringToObject(operation, "x-audience", audiences[route->audience].name);
    cJSON_AddRawToObject(operation, "security", JSON_TEXT([ {"bearer" : []}, {"basic" : []}, {} ]));
    describe_parameters(operation, route);
    if (route->body != BODY_NONE)
        describe_content(object_in(operation, "requestBody"),
                         route->body == BODY_JSON ? MEDIA_JSON : MEDIA_BYTES, route->body_schema);
    describe_responses(operation, table, route);
}

static void describe(struct http_request *request)
{
    struct description description = {.document = cJSON_Parse(skeleton)};
    cJSON_AddStringToObject(object_in(description.document, "info"), "version", TASKD_VERSION);
    router_each(http_caller(request)->is_private, describe_route, &description);
    http_reply_json(request, 200, MEDIA_JSON, description.document);
}

static const struct route routes[] = {
    {"GET", "/openapi.json", FOR_FOLLOWERS, describe, "This description", .statuses = "200"},
};

const struct route_table openapi_routes = {
    .name = "description", .routes = routes, .count = G_N_ELEMENTS(routes)};
