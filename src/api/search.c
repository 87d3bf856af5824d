/* Requests about many tasks, or types. */
#include "api/handlers.h"
#include "api/options.h"
#include "base/clock.h"
#include "base/id.h"
#include "model/json.h"

/* The filter lasts as long as the request. NULL if the request has been refused. */
static struct search_request *read_search(struct http_request *request)
{
    struct search_request *search = http_allocate(request, sizeof *search);
    bool changes = g_str_equal(http_route(request)->method, "POST");
    g_autoptr(GError) error = NULL;
    if (options_read_flag("cascade", http_option(request, "cascade"), &search->cascade, &error) &&
        (changes ? search_request_read_strictly : search_request_read)(http_target(request), search, &error))
        return search;
    http_reply_error(request, error);
    return NULL;
}

void api_by_filter(struct http_request *request)
{
    const struct filter_operation *operation = http_route(request)->data;
    const struct search_request *search = read_search(request);
    if (!search)
        return;
    struct api_call *call = api_call_new(request, operation->render, 0, 0);
    (search->cascade ? operation->cascade : operation->start)(&search->filter, &call->task_request);
}

/* Closes the object. */
static void reply_with_findings(const struct api_call *call, const struct task_reply *reply, GString *text)
{
    g_string_append(text, reply->partial ? ",\"partial\":true}" : "}");
    http_reply_string(call->request, 200, MEDIA_JSON, text);
}

/* Opens the record that `text` ends with again. */
static void add_preview(GString *text, GBytes *payload)
{
    size_t size = 0;
    const char *data = payload ? g_bytes_get_data(payload, &size) : NULL;
    size_t shown = MIN(size, PREVIEW_BYTES);
    while (shown < size && shown > PREVIEW_BYTES - 3 && (data[shown] & 0xc0) == 0x80)
        shown--; /* to the start of a character */
    g_string_append(g_string_truncate(text, text->len - 1), ",\"preview\":");
    json_write_string(text, data ?: "", shown);
    g_string_append(text, shown < size ? ",\"previewTruncated\":true}" : "}");
}

static void render_page(const struct api_call *call, const struct task_reply *reply)
{
    GString *text = g_string_new("{\"tasks\":[");
    for (guint i = 0; i < reply->records->len; i++) {
        const struct record *record = reply->records->pdata[i];
        if (i)
            g_string_append_c(text, ',');
        /* Only a record that happens to be in memory would have them. */
        struct record brief = *record;
        brief.steps = NULL;
        record_write_json(text, &brief, false);
        if (call->task_request.previews)
            add_preview(text, record->payload);
    }
    char cursor[ID_TEXT_SIZE];
    if (reply->next)
        g_string_append_printf(text, "],\"next\":\"%s\"", id_format(reply->next, cursor));
    else
        g_string_append(text, "],\"next\":null");
    reply_with_findings(call, reply, text);
}

void api_list_tasks(struct http_request *request)
{
    const struct search_request *search = read_search(request);
    if (!search)
        return;
    struct api_call *call = api_call_new(request, render_page, 0, 0);
    call->task_request.previews = search->preview && http_caller_is(request, FOR_SUBMITTERS);
    tasks_list(&search->filter, search->limit ?: LISTING_MAX, &call->task_request);
}

void render_count(const struct api_call *call, const struct task_reply *reply)
{
    GString *text = g_string_new(NULL);
    json_write_number(text, "{\"count\":", (int64_t)reply->count);
    reply_with_findings(call, reply, text);
}

static void render_failures(const struct api_call *call, const struct task_reply *reply)
{
    GString *text = g_string_new("{\"failures\":[");
    for (guint i = 0; i < reply->failures->len; i++) {
        const struct failure *failure = reply->failures->pdata[i];
        char last_at[INSTANT_TEXT_SIZE], example[ID_TEXT_SIZE], cause[ID_TEXT_SIZE];
        g_string_append(text, i ? ",{\"type\":" : "{\"type\":");
        json_write_string(text, failure->type, strlen(failure->type));
        g_string_append(text, ",\"error\":");
        json_write_string(text, failure->error ?: "", strlen(failure->error ?: ""));
        json_write_number(text, ",\"count\":", (int64_t)failure->count);
        g_string_append_printf(text, ",\"lastAt\":\"%s\",\"example\":\"%s\",\"cause\":\"%s\"}",
                               instant_format(failure->last_at, last_at),
                               id_format(failure->example, example), id_format(failure->cause, cause));
    }
    json_write_number(text, "],\"total\":", (int64_t)reply->count);
    reply_with_findings(call, reply, text);
}

void api_list_failures(struct http_request *request)
{
    const struct search_request *search = read_search(request);
    if (search)
        tasks_count_failures(&search->filter, search->limit ?: FAILURES_DEFAULT,
                             &api_call_new(request, render_failures, 0, 0)->task_request);
}

void render_changed(const struct api_call *call, const struct task_reply *reply)
{
    http_note_change(call->request, "%" G_GUINT64_FORMAT " task%s", reply->count, PLURAL(reply->count));
    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "count", (double)reply->count);
    if (reply->stopped)
        cJSON_AddStringToObject(json, "stopped", reply->stopped);
    http_reply_json(call->request, 200, MEDIA_JSON, json);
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
        cJSON *item = cJSON_CreateObject();
        cJSON_AddStringToObject(item, "name", type->name);
        cJSON_AddStringToObject(item, "handler",
                                settings_type(engine_settings(), type->name)->handler ?: type->name);
        cJSON_AddStringToObject(item, "executor", type->executor);
        cJSON_AddItemToArray(list, item);
    }
    http_reply_json(request, 200, MEDIA_JSON, json);
}
