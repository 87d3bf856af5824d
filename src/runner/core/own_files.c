/*
 * Where taskd-host and the SDKs are. The daemon keeps copies of them, since an upgrade replaces the installed
 * files while it may go on serving for hours.
 */
#include <errno.h>
#include <glib/gstdio.h>
#include <unistd.h>

#include "base/error.h"
#include "base/log.h"
#include "runner/core/host.h"

char *host_program;
static char *sdk_folder;
static char *shipped_folder;

/* Strays are found through /proc, and numbers from another namespace would name the wrong processes. */
static bool check_proc(GError **error)
{
    g_autofree char *pid = g_file_read_link("/proc/self", NULL);
    if (!pid)
        return error_set(error, ERROR_SYSTEM,
                         "/proc is not mounted, and taskd needs it to find its files and the processes of "
                         "tasks; mount it with `mount -t proc proc /proc`");
    return g_ascii_strtoll(pid, NULL, 10) == getpid() ||
           error_set(error, ERROR_SYSTEM,
                     "/proc belongs to another PID namespace, so taskd cannot find the processes of tasks; "
                     "mount a new one, as `unshare --mount-proc` does");
}

bool host_program_find(GError **error)
{
    if (!check_proc(error))
        return false;
    /* Beside a program in the build folder, installed, and above the tools that are built with it. */
    static const char *const homes[] = {".", "../lib/taskd", ".."};
    g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *folder = g_path_get_dirname(self ?: "");
    for (size_t i = 0; i < G_N_ELEMENTS(homes) && !host_program; i++) {
        g_autofree char *home = g_canonicalize_filename(homes[i], folder);
        g_autofree char *candidate = g_build_filename(home, "taskd-host", NULL);
        if (g_file_test(candidate, G_FILE_TEST_EXISTS)) {
            host_program = g_steal_pointer(&candidate);
            shipped_folder = g_steal_pointer(&home);
            sdk_folder = shipped_path("own-sdk");
        }
    }
    return host_program ||
           error_set(error, ERROR_SYSTEM,
                     "taskd-host is neither in %s nor in %s/../lib/taskd; install taskd with `make install`",
                     folder, folder);
}

static bool is_left_out(const char *name)
{
    static const char *const names[] = {"__pycache__", "node_modules", "test", NULL};
    return *name == '.' || g_strv_contains(names, name);
}

static bool copy_tree(const char *from, const char *to, GError **error)
{
    g_autoptr(GDir) listing = g_dir_open(from, 0, NULL);
    if (!listing) {
        g_autofree char *content = NULL;
        size_t size;
        return g_file_get_contents(from, &content, &size, error) &&
               g_file_set_contents_full(to, content, (gssize)size, G_FILE_SET_CONTENTS_NONE,
                                        access(from, X_OK) == 0 ? 0700 : 0600, error);
    }
    g_mkdir(to, 0700); /* if this fails, so does the first file */
    for (const char *name; (name = g_dir_read_name(listing));) {
        g_autofree char *source = g_build_filename(from, name, NULL),
                        *copy = g_build_filename(to, name, NULL);
        if (!is_left_out(name) && !copy_tree(source, copy, error))
            return false;
    }
    return true;
}

/* Copies a program or a tree into `folder`. Returns the path to use, the original at worst. */
static char *own_file_keep(const char *original, const char *folder)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *name = g_path_get_basename(original);
    g_autofree char *copy = g_build_filename(folder, name, NULL);
    if (!g_file_test(original, G_FILE_TEST_EXISTS))
        return g_strdup(original);
    if (copy_tree(original, copy, &error) && access(copy, X_OK) == 0)
        return g_steal_pointer(&copy);
    log_warn("cannot keep a copy of %s that works, so restart taskd right after an upgrade: %s", original,
             error ? error->message : g_strerror(errno));
    return g_strdup(original);
}

void own_files_keep(const char *state_dir)
{
    g_autofree char *relative = g_build_filename(state_dir, "own-files", NULL);
    g_autofree char *folder = g_canonicalize_filename(relative, NULL);
    g_autofree char *installed_program = host_program, *installed_sdks = shipped_path("own-sdk");
    folder_empty(folder);
    mkdir(folder, 0700);
    host_program = own_file_keep(installed_program, folder);
    g_free(sdk_folder);
    sdk_folder = own_file_keep(installed_sdks, folder);
}

char *own_sdk_path(const char *name)
{
    return g_build_filename(sdk_folder, name, NULL);
}

char *shipped_path(const char *name)
{
    return g_build_filename(shipped_folder, name, NULL);
}
