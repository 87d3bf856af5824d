/* GET /groups. */
#include "task/query/groups.h"
#include "api/handlers.h"
#include "api/options.h"

#define DEFAULT_LIMIT 100

enum { TYPE, LIMIT, OPTION_COUNT };
const struct route_option group_options[OPTION_COUNT + 1] = {
    [TYPE] = {"type", .summary = "Only the groups of this type"},
    [LIMIT] = {"limit", OPTION_INTEGER, .summary = "The most groups to list, up to 1000 (default: 100)"},
};

static void reply_with_groups(const GPtrArray *groups, const GError *error, void *request)
{
    if (error) {
        http_reply_error(request, error);
        return;
    }
    cJSON *json = cJSON_CreateObject();
    cJSON *list = cJSON_AddArrayToObject(json, "groups");
    for (unsigned i = 0; groups && i < groups->len; i++) {
        const struct group_count *group = groups->pdata[i];
        cJSON *item = cJSON_CreateObject();
        cJSON_AddStringToObject(item, "type", group->type);
        cJSON_AddStringToObject(item, "group", group->name);
        cJSON_AddNumberToObject(item, "waiting", (double)group->waiting);
        cJSON_AddNumberToObject(item, "running", (double)group->running);
        cJSON_AddItemToArray(list, item);
    }
    http_reply_json(request, 200, MEDIA_JSON, json);
}

void api_list_groups(struct http_request *request)
{
    const char *const *values = http_options(request);
    const char *type = values[TYPE] && *values[TYPE] ? values[TYPE] : NULL;
    uint32_t limit = DEFAULT_LIMIT;
    g_autoptr(GError) error = NULL;
    if (values[LIMIT] && *values[LIMIT] && !options_read_positive("limit", values[LIMIT], &limit, &error))
        http_reply_error(request, error);
    else if (type && !g_quark_try_string(type)) /* Interning is for ever, and no task has this type. */
        reply_with_groups(NULL, NULL, request);
    else
        groups_list(g_intern_string(type), MIN(limit, LISTING_MAX), reply_with_groups, request);
}
