/* Requests about many tasks, or types. */
#include "api/handlers.h"
#include "api/options.h"
#include "api/question.h"
#include "base/id.h"
#include "model/json.h"
#include "task/service/service.h"

static void render_page(const struct question *question, const struct task_reply *reply)
{
    GString *text = g_string_new("{\"tasks\":[");
    for (guint i = 0; i < reply->records->len; i++) {
        if (i)
            g_string_append_c(text, ',');
        record_write_json(text, reply->records->pdata[i], false);
    }
    char cursor[ID_TEXT_SIZE];
    if (reply->next)
        g_string_append_printf(text, "],\"next\":\"%s\"}", id_format(reply->next, cursor));
    else
        g_string_append(text, "],\"next\":null}");
    http_reply_string(question->request, 200, MEDIA_JSON, text);
}

void api_list_tasks(struct http_request *request)
{
    struct task_filter filter;
    size_t limit;
    GError *error = NULL;
    if (!options_read_list(http_options(request), &filter, &limit, &error)) {
        api_refuse(request, error);
        return;
    }
    tasks_list(&filter, limit, &question_new(request, render_page, 0, 0)->task_request);
}

static void render_count(const struct question *question, const struct task_reply *reply)
{
    http_note_change(question->request, "%" G_GUINT64_FORMAT " tasks", reply->count);
    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "count", (double)reply->count);
    if (reply->stopped)
        cJSON_AddStringToObject(json, "stopped", reply->stopped);
    http_reply_json(question->request, 200, MEDIA_JSON, json);
}

static void change_all(struct http_request *request,
                       void (*change)(const struct task_filter *, struct task_request *))
{
    struct task_filter filter;
    GError *error = NULL;
    if (options_read_filter(http_options(request), &filter, &error))
        change(&filter, &question_new(request, render_count, 0, 0)->task_request);
    else
        api_refuse(request, error);
}

void api_cancel_tasks(struct http_request *request)
{
    change_all(request, tasks_cancel_all);
}

void api_retry_tasks(struct http_request *request)
{
    change_all(request, tasks_retry_all);
}

static void collect_type(const struct type_stats *type, void *types)
{
    if (type->known)
        g_array_append_vals(types, type, 1);
}

static int compare_types(const void *a, const void *b)
{
    return g_strcmp0(((const struct type_stats *)a)->name, ((const struct type_stats *)b)->name);
}

void api_list_types(struct http_request *request)
{
    g_autoptr(GArray) types = g_array_new(false, false, sizeof(struct type_stats));
    engine_each_type(collect_type, types);
    g_array_sort(types, compare_types);

    cJSON *json = cJSON_CreateObject();
    cJSON *list = cJSON_AddArrayToObject(json, "types");
    for (guint i = 0; i < types->len; i++) {
        const struct type_stats *type = &g_array_index(types, struct type_stats, i);
        if (!http_caller_is(request, FOR_READERS) && !http_caller_may_submit(request, type->name))
            continue;
        const char *handler = settings_type(engine_settings(), type->name)->handler;
        cJSON *item = cJSON_CreateObject();
        cJSON_AddStringToObject(item, "name", type->name);
        cJSON_AddStringToObject(item, "handler", handler ? handler : type->name);
        cJSON_AddStringToObject(item, "executor", type->executor);
        cJSON_AddItemToArray(list, item);
    }
    http_reply_json(request, 200, MEDIA_JSON, json);
}
