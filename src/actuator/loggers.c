#include "actuator/endpoints.h"

#include <string.h>

#include "base/error.h"
#include "base/log.h"

#define NAME_BYTES_MAX 200

static void add_logger(const char *name, enum log_level configured, enum log_level effective, void *loggers)
{
    cJSON *json = cJSON_AddObjectToObject(loggers, name);
    if (configured != LEVEL_INHERIT)
        json_add_text(json, "configuredLevel", log_level_name(configured));
    json_add_text(json, "effectiveLevel", log_level_name(effective));
}

static cJSON *describe_loggers(void)
{
    cJSON *loggers = cJSON_CreateObject();
    log_each_logger(add_logger, loggers);
    return loggers;
}

void get_loggers(struct http_request *request)
{
    cJSON *json = cJSON_CreateObject();
    cJSON *levels = cJSON_AddArrayToObject(json, "levels");
    for (enum log_level level = LEVEL_OFF; level > LEVEL_INHERIT; level--)
        cJSON_AddItemToArray(levels, cJSON_CreateString(log_level_name(level)));
    cJSON_AddItemToObject(json, "loggers", describe_loggers());
    cJSON_AddObjectToObject(json, "groups");
    reply_json(request, 200, json);
}

static const char *requested_name(const struct http_request *request)
{
    const char *name = http_path_part(request, 0);
    return g_ascii_strcasecmp(name, "ROOT") == 0 ? "ROOT" : name;
}

void get_logger(struct http_request *request)
{
    cJSON *loggers = describe_loggers();
    cJSON *logger = cJSON_DetachItemFromObjectCaseSensitive(loggers, requested_name(request));
    cJSON_Delete(loggers);
    reply_json(request, 200, logger);
}

static bool read_level(struct http_request *request, enum log_level *level, GError **error)
{
    const cJSON *body = http_json_body(request, error);
    if (!body)
        return false;
    if (strlen(requested_name(request)) > NAME_BYTES_MAX)
        return error_set(error, ERROR_INVALID, "A logger's name has at most %d bytes.", NAME_BYTES_MAX);
    const cJSON *given = cJSON_GetObjectItemCaseSensitive(body, "configuredLevel");
    *level = LEVEL_INHERIT;
    if (!given || cJSON_IsNull(given) ||
        (cJSON_IsString(given) && log_level_parse(given->valuestring, level)))
        return true;
    return error_set(error, ERROR_INVALID,
                     "configuredLevel must be TRACE, DEBUG, INFO, WARN, ERROR or OFF, or null to inherit.");
}

void post_logger(struct http_request *request)
{
    g_autoptr(GError) error = NULL;
    enum log_level level = LEVEL_INHERIT;
    if (!media_choose(http_header(request, "Content-Type"), MEDIA_ACTUATOR)) {
        http_reply_problem(request, 415, "Send the body with \"Content-Type: " MEDIA_JSON "\".");
    } else if (!read_level(request, &level, &error)) {
        http_reply_error(request, error);
    } else {
        log_set_level(requested_name(request), level);
        http_note_change(request, "level %s", level == LEVEL_INHERIT ? "inherited" : log_level_name(level));
        http_reply_empty(request, 204);
    }
}
