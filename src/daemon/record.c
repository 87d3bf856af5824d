#include "daemon/record.h"

#include <cjson/cJSON.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/log.h"

#define LOGGER "taskd.daemon"
#define RECORD_NAME "daemon.json"

static GSList *written; /* of paths */

/* The lock ends with the daemon. Its process id would not do: after a reboot that is another process's. */
static void hold_until_exit(const char *path)
{
    flock(open(path, O_RDWR | O_CLOEXEC), LOCK_EX);
}

static bool is_held(const char *path)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    bool held = flock(file, LOCK_SH | LOCK_NB) < 0;
    close(file);
    return held;
}

static void write_in(const char *folder, const char *text)
{
    char *path = g_build_filename(folder, RECORD_NAME, NULL);
    written = g_slist_prepend(written, path);
    unlink(path); /* GLib would keep the mode of an old file */
    g_autoptr(GError) error = NULL;
    if (g_file_set_contents_full(
            path, text, -1, G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_ONLY_EXISTING, 0600, &error))
        hold_until_exit(path);
    else
        log_warn("commands such as `taskd reload` will need --url: %s", error->message);
}

void daemon_record_write(const char *state_dir, const char *url, const char *token)
{
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "url", url);
    cJSON_AddStringToObject(json, "token", token);
    cJSON_AddNumberToObject(json, "pid", getpid());
    char *text = cJSON_Print(json);
    write_in(state_dir, text);
    const char *runtime_dir = g_getenv("RUNTIME_DIRECTORY");
    if (runtime_dir && *runtime_dir) {
        g_autofree char *first = g_strndup(runtime_dir, strcspn(runtime_dir, ":"));
        write_in(first, text);
    }
    cJSON_free(text);
    cJSON_Delete(json);
}

void daemon_record_remove(void)
{
    for (GSList *path = written; path; path = path->next)
        unlink(path->data);
    g_clear_slist(&written, g_free);
}

static daemon_record *daemon_record_parse(const char *text)
{
    cJSON *json = cJSON_Parse(text);
    const cJSON *pid = cJSON_GetObjectItemCaseSensitive(json, "pid");
    daemon_record *record = g_new(daemon_record, 1);
    record->url = g_strdup(cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(json, "url")));
    record->token = g_strdup(cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(json, "token")));
    record->pid = cJSON_IsNumber(pid) ? pid->valueint : 0;
    cJSON_Delete(json);
    return record;
}

daemon_record *daemon_record_read(const char *folder, GError **error)
{
    g_autofree char *path = g_build_filename(folder, RECORD_NAME, NULL);
    g_autofree char *text = NULL;
    if (!g_file_get_contents(path, &text, NULL, error))
        return NULL;
    g_autoptr(daemon_record) record = daemon_record_parse(text);
    /* After a crash the port may be someone else's, who must get neither the token nor the request. */
    if (record->url && record->token && is_held(path))
        return g_steal_pointer(&record);
    g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_NOENT, "%s names no running daemon", path);
    return NULL;
}

void daemon_record_free(daemon_record *record)
{
    g_free(record->url);
    g_free(record->token);
    g_free(record);
}
