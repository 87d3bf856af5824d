#include "daemon/state_dir.h"

#include <cjson/cJSON.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/log.h"

#define LOGGER "taskd.daemon"
#define PRIVATE_NAME "daemon.json"
#define PUBLIC_NAME "address.json"

static GSList *written; /* of paths */

static bool is_held(const char *path)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    bool held = flock(file, LOCK_SH | LOCK_NB) < 0;
    close(file);
    return held;
}

/* The file stays open and locked until the daemon ends. A process id would not prove it alive: ids are
 * reused. */
static void write_in(const char *folder, const char *name, mode_t mode, const cJSON *json)
{
    char *path = g_build_filename(folder, name, NULL);
    written = g_slist_prepend(written, path);
    g_autofree char *draft = g_strconcat(path, ".XXXXXX", NULL), *text = cJSON_Print(json);
    int file = g_mkstemp_full(draft, O_RDWR | O_CLOEXEC, 0600);
    if (file < 0 || flock(file, LOCK_EX) < 0 || dprintf(file, "%s", text) < 0 || fchmod(file, mode) < 0 ||
        rename(draft, path) < 0) {
        log_warn("commands such as `taskd reload` will need --url: cannot write %s: %s", path,
                 g_strerror(errno));
        unlink(draft);
    }
}

void daemon_record_write(const char *state_dir, const char *url, const char *token)
{
    const char *runtime_dirs = g_getenv("RUNTIME_DIRECTORY") ?: "";
    g_autofree char *runtime_dir = g_strndup(runtime_dirs, strcspn(runtime_dirs, ":"));
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "url", url);
    cJSON_AddNumberToObject(json, "pid", getpid());
    if (*runtime_dir)
        write_in(runtime_dir, PUBLIC_NAME, 0644, json);
    cJSON_AddStringToObject(json, "token", token);
    write_in(state_dir, PRIVATE_NAME, 0600, json);
    if (*runtime_dir)
        write_in(runtime_dir, PRIVATE_NAME, 0600, json);
    cJSON_Delete(json);
}

void daemon_record_remove(void)
{
    for (GSList *path = written; path; path = path->next)
        unlink(path->data);
    g_clear_slist(&written, g_free);
}

daemon_record *daemon_record_read(const char *folder, GError **error)
{
    g_autofree char *private_path = g_build_filename(folder, PRIVATE_NAME, NULL);
    g_autofree char *public_path = g_build_filename(folder, PUBLIC_NAME, NULL);
    const char *path =
        eaccess(private_path, R_OK) < 0 && eaccess(public_path, R_OK) == 0 ? public_path : private_path;
    g_autofree char *text = NULL;
    if (!g_file_get_contents(path, &text, NULL, error))
        return NULL;
    cJSON *json = cJSON_Parse(text);
    g_autoptr(daemon_record) record = g_new(daemon_record, 1);
    record->url = g_strdup(cJSON_GetStringValue(cJSON_GetObjectItem(json, "url")));
    record->token = g_strdup(cJSON_GetStringValue(cJSON_GetObjectItem(json, "token")));
    record->pid = cJSON_GetNumberValue(cJSON_GetObjectItem(json, "pid"));
    cJSON_Delete(json);
    /* After a crash the port may be someone else's, who must get neither the token nor the request. */
    if (record->url && is_held(path))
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

static bool is_empty(const char *path)
{
    g_autoptr(GDir) folder = g_dir_open(path, 0, NULL);
    return folder && !g_dir_read_name(folder);
}

static bool refuse(const char *verb, const char *path, GError **error)
{
    const char *cause = g_strerror(errno);
    return error_set(error, ERROR_SYSTEM,
                     "cannot %s the state folder %s: %s; set taskd.state-dir to a folder that %s may write",
                     verb, path, cause, g_get_user_name());
}

static bool refuse_as_taken(const char *path, GError **error)
{
    g_autoptr(daemon_record) other = daemon_record_read(path, NULL);
    g_autofree char *who = other ? g_strdup_printf(" (process %.0f, at %s)", other->pid, other->url) : NULL;
    return error_set(error, ERROR_CONFLICT,
                     "the state folder %s is in use by another taskd%s; stop that one, or give this one its "
                     "own taskd.state-dir",
                     path, who ? who : "");
}

bool state_dir_claim(const char *path, GError **error)
{
    if (g_mkdir_with_parents(path, 0700) < 0)
        return refuse("create", path, error);
    /* A folder that holds other things keeps its mode; each file that we put there is private anyway. */
    if (is_empty(path))
        chmod(path, 0700);

    g_autofree char *lock_path = g_build_filename(path, "lock", NULL);
    int lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (lock < 0)
        return refuse("write to", path, error);
    if (flock(lock, LOCK_EX | LOCK_NB) == 0)
        return true;
    if (errno == EWOULDBLOCK)
        refuse_as_taken(path, error);
    else
        refuse("lock", path, error);
    close(lock);
    return false;
}
