#include "daemon/state_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "daemon/record.h"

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
    g_autofree char *who = other ? g_strdup_printf(" (process %d, at %s)", other->pid, other->url) : NULL;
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
