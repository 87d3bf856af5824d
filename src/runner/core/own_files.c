/* An upgrade replaces the installed files under a daemon that may go on serving for hours. */
#include <errno.h>
#include <glib/gstdio.h>
#include <unistd.h>

#include "base/log.h"
#include "runner/core/host.h"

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

char *own_file_keep(const char *original, const char *folder)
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
