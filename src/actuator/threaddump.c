/* Pool threads as Java would show them. A busy one has a single frame: the handler that it runs. */
#include "actuator/endpoints.h"

#include <string.h>

#include "base/id.h"
#include "base/units.h"

#define LOOP_THREAD_ID 1
#define NATIVE_LINE (-2)

typedef void thread_visitor(const struct thread_status *, void *context);

/* The thread that answers this request. It has no executor. */
static const struct thread_status loop_thread = {.name = "main"};

static void each_thread(thread_visitor *visit, void *context)
{
    visit(&loop_thread, context);
    engine_each_thread(visit, context);
}

static int64_t thread_id(const struct thread_status *thread)
{
    return thread->executor ? LOOP_THREAD_ID + 1 + (int64_t)thread->serial : LOOP_THREAD_ID;
}

static const char *thread_state(const struct thread_status *thread)
{
    if (!thread->executor)
        return "RUNNABLE";
    if (thread->task)
        return thread->awaiting ? "WAITING" : "RUNNABLE";
    return thread->times_out ? "TIMED_WAITING" : "WAITING";
}

/* "demo" for "demo@3fa9c2". A task has no plugin until its handler starts. */
static char *plugin_name(const struct thread_status *thread)
{
    const char *plugin = thread->plugin && *thread->plugin ? thread->plugin : "taskd";
    const char *at = strrchr(plugin, '@');
    return at ? g_strndup(plugin, (gsize)(at - plugin)) : g_strdup(plugin);
}

static void add_task(cJSON *json, cJSON *frames, const struct thread_status *thread)
{
    char id[ID_TEXT_SIZE];
    g_autofree char *plugin = plugin_name(thread);
    g_autofree char *file = g_strconcat(plugin, ".so", NULL);
    cJSON *frame = json_append_object(frames);
    json_add_text(frame, "className", plugin);
    json_add_text(frame, "methodName", thread->handler);
    json_add_text(frame, "fileName", file);
    json_add_integer(frame, "lineNumber", NATIVE_LINE);
    cJSON_AddTrueToObject(frame, "nativeMethod");

    cJSON *task = cJSON_AddObjectToObject(json, "task");
    json_add_text(task, "id", id_format(thread->task, id));
    json_add_text(task, "type", thread->type);
    json_add_integer(task, "runningMs", thread->running_ms);
    cJSON_AddBoolToObject(task, "awaitingChild", thread->awaiting);
}

static void add_thread(const struct thread_status *thread, void *threads)
{
    /* Java's monitors have no counterpart, but readers of the format expect their fields. */
    /* clang-format off */
    cJSON *json = cJSON_Parse(JSON_TEXT({"blockedTime": -1, "blockedCount": 0, "waitedTime": -1, "waitedCount": 0,
        "lockOwnerId": -1, "priority": 5, "daemon": false, "suspended": false, "lockedMonitors": [],
        "lockedSynchronizers": []}));
    /* clang-format on */
    cJSON_AddItemToArray(threads, json);
    json_add_text(json, "threadName", thread->name);
    json_add_integer(json, "threadId", thread_id(thread));
    json_add_text(json, "threadState", thread_state(thread));
    json_add_text(json, "executor", thread->executor);
    cJSON_AddBoolToObject(json, "inNative", thread->task != 0);
    cJSON *frames = cJSON_AddArrayToObject(json, "stackTrace");
    if (thread->task)
        add_task(json, frames, thread);
}

static void append_thread(const struct thread_status *thread, void *text)
{
    g_string_append_printf(text, "\"%s\" - Thread t@%" G_GINT64_FORMAT "\n   java.lang.Thread.State: %s\n",
                           thread->name, thread_id(thread), thread_state(thread));
    if (thread->task) {
        char id[ID_TEXT_SIZE];
        g_autofree char *plugin = plugin_name(thread);
        g_autofree char *running = duration_format(thread->running_ms);
        g_string_append_printf(text, "\tat %s.%s(Native Method)\n\t- running task %s (%s) for %s\n", plugin,
                               thread->handler, id_format(thread->task, id), thread->type, running);
    }
    g_string_append(text, "\n   Locked ownable synchronizers:\n\t- None\n\n");
}

void get_threaddump(struct http_request *request)
{
    if (strcmp(reply_media(request), MEDIA_TEXT) == 0) {
        g_autoptr(GDateTime) now = g_date_time_new_now_local();
        g_autofree char *time = g_date_time_format(now, "%F %T");
        GString *text = g_string_new(time);
        g_string_append(text, "\nFull thread dump taskd (" TASKD_VERSION " native):\n\n");
        each_thread(append_thread, text);
        http_reply_string(request, 200, MEDIA_TEXT, text);
    } else {
        cJSON *json = cJSON_CreateObject();
        each_thread(add_thread, cJSON_AddArrayToObject(json, "threads"));
        reply_json(request, 200, json);
    }
}
